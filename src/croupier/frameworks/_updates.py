"""Has the transformers `Trainer` take its epochs and updates from a plan.

Left alone, it reads the loader's length once and works out its place from `global_step`. Every
private name of the `Trainer` that croupier relies on is in this file.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import transformers
from transformers import Trainer, TrainerCallback, TrainerState, TrainingArguments
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_callback import ExportableState

from croupier._base.errors import StateError
from croupier.frameworks._loaders import length_in, require_names, require_version
from croupier.sampler.sampler import Sampler
from croupier.sampler.split import Split
from croupier.sampler.tracking import Tracked

START_OVER = "set ignore_data_skip=True to let the Trainer pick an epoch and run all of it"

require_version(transformers, "5.25")  # for get_resumed_dataloader
require_names(transformers, Trainer, "_inner_training_loop", "set_initial_training_values")
require_names(transformers, Trainer, "_init_training_state", "_run_epoch", "get_batch_samples")
require_names(transformers, Trainer, "get_resumed_dataloader", "_track_num_input_tokens")
require_names(transformers, Trainer, "floating_point_ops", "_finalize_training")


class Updates(Tracked[Any]):
    """The Trainer's loader. An update is `accumulation` of its batches, or an epoch's last few."""

    lag = 0  # how far `global_step` is behind the schedule, as after an epoch was cut short

    def __init__(
        self, sampler: Sampler, loader: Iterable[Any], accumulation: int, split: Split | None = None
    ) -> None:
        self.is_nested = bool(split and split.budget)  # a batch is a list of micro-batches
        super().__init__(sampler, loader, flat=bool(split) and not self.is_nested)
        self.accumulation, self._is_split = accumulation, bool(split)
        # It refuses an epoch's first steps, if the trainer cannot take them.
        self.check: Callable[[int, int], None] = lambda epoch, steps: None

    def updates_of(self, batches: int) -> int:
        return -(-batches // self.accumulation)

    def samples_in(self, batches: int) -> float:
        """How many samples all ranks had in the update that it last delivered, or 0 if unknown."""
        return float(self.sampler.total()) if self._is_split else 0

    def save(self) -> dict[str, Any]:
        return {"sampler": self.state_dict(), "lag": self.lag}

    def restore(self, saved: Mapping[str, Any]) -> int:
        """Returns how many batches are left of the sampler's epoch."""
        self.load_state_dict(saved["sampler"])
        self.lag = saved.get("lag", 0)
        if not self.sampler.remaining:
            self.sampler.seek(0)  # it gives up what remainder="drop" leaves out
            self.set_epoch(self.sampler.epoch + 1)
        return self.batches_in(self.sampler.remaining)

    def schedule(self, args: TrainingArguments, step: int) -> dict[int, int]:
        """The `global_step` at which each epoch begins, from the sampler's at `step` up to the
        first that is not run."""
        epoch, by_steps = self.sampler.epoch, args.max_steps > 0
        starts = {epoch: step}
        while step < args.max_steps if by_steps else epoch < args.num_train_epochs:
            if not (updates := self.updates_of(length_in(self, epoch))):
                raise ValueError(
                    f"epoch {epoch} of the plan has no step, so the Trainer would stop there; "
                    "make the steps smaller, or skip fewer"
                )
            by_epochs = math.ceil(args.num_train_epochs * updates) - epoch * updates
            updates = min(updates, args.max_steps - step if by_steps else by_epochs)
            self.check(epoch, updates)
            epoch, step = epoch + 1, step + updates
            starts[epoch] = step
        return starts


class CroupierCallback(TrainerCallback, ExportableState):
    """Keeps the loader's state in `trainer_state.json`, under the name of this class."""

    def __init__(self, **stored: Any) -> None:
        """The Trainer may build it again from the `args` in a checkpoint, where 0.2 had some."""
        self._saved: dict[str, Any] = {}

    def state(self) -> dict[str, Any]:
        return {"args": {}, "attributes": {}, **self._saved}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        state.stateful_callbacks.setdefault(type(self).__name__, {})
        self._saved = kwargs["train_dataloader"].save()

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Not at the step's end, where an earlier callback may already have saved."""
        self._saved = kwargs["train_dataloader"].save()


class _MicroBatches(list[Any]):
    """Those of one update, which the Trainer takes for one batch."""


class UpdatesMixin:
    """For a trainer whose loader is an `Updates`."""

    args: TrainingArguments
    accelerator: Any
    state: Any
    _resumed = TrainerState()

    def _inner_training_loop(self, *args: Any, **kwargs: Any) -> Any:
        """The Trainer counts its updates before it reads the checkpoint, so read that first."""
        folder = kwargs.get("resume_from_checkpoint")
        is_saved = folder and (path := Path(folder, TRAINER_STATE_NAME)).is_file()
        self._resumed = TrainerState.load_from_json(str(path)) if is_saved else TrainerState()
        return super()._inner_training_loop(*args, **kwargs)  # type: ignore[misc]

    def set_initial_training_values(self, args: TrainingArguments, dataloader: Any) -> Any:
        _, *figures, _ = super().set_initial_training_values(args, dataloader)  # type: ignore[misc]
        loader: Updates = dataloader
        step = 0 if args.ignore_data_skip else self._resumed.global_step
        left = loader.restore(_saved_in(self._resumed)) if step else len(loader)
        # On other ranks the place may lie within an update, so count back from the epoch's end.
        done = loader.updates_of(len(loader)) - loader.updates_of(left)
        self._batches_done = done * loader.accumulation
        self._surplus = self._batches_done + left - len(loader)
        self._starts = loader.schedule(args, step - done + loader.lag)
        self._updates, self._scheduled, self._samples_seen = loader, loader.sampler.plan, 0.0
        return max(self._starts), *figures, max(self._starts.values())

    def _init_training_state(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the epoch to begin in, and how many of its batches are done."""
        super()._init_training_state(*args, **kwargs)  # type: ignore[misc]
        if self.state.global_step >= self.state.max_steps:
            return self.state.num_train_epochs, 0
        if self.args.ignore_data_skip:
            ended = bisect_right(list(self._starts.values()), self.state.global_step) - 1
            self._updates.set_epoch(ended)
        return self._updates.sampler.epoch, self._batches_done

    def _run_epoch(self, *, epoch: int, **kwargs: Any) -> None:
        loader, is_first = self._updates, epoch == kwargs["epochs_trained"]
        loader.set_epoch(epoch)
        self._require_time_for_replan(epoch)
        done = self._batches_done if is_first else 0
        loader.lag = self._starts[epoch] + loader.updates_of(done) - self.state.global_step
        self._epoch_batches = len(loader)
        kwargs["steps_in_epoch"] = len(loader) + (self._surplus if is_first else 0)
        kwargs["num_update_steps_per_epoch"] = loader.updates_of(len(loader))
        self._begin_epoch(done)
        super()._run_epoch(epoch=epoch, **kwargs)  # type: ignore[misc]

    def get_resumed_dataloader(self, dataloader: Updates, num_batches: int) -> Updates:
        """Skips nothing, since the sampler has its position from the checkpoint."""
        return dataloader

    def _begin_epoch(self, batches_done: int) -> None:
        """For a trainer that counts batches itself."""

    def _require_time_for_replan(self, epoch: int) -> None:
        if self._scheduled != (plan := self._updates.sampler.plan):
            self._scheduled, starts = plan, self._updates.schedule(self.args, self._starts[epoch])
            if max(starts) > max(self._starts) or max(starts.values()) > self.state.max_steps:
                raise _replanned("later epochs, so the Trainer would stop too soon")

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: Any
    ) -> Any:
        loader, collect = self._updates, super().get_batch_samples  # type: ignore[misc]
        if len(loader) != self._epoch_batches:
            raise _replanned("an epoch that the Trainer has begun")
        if loader.is_nested:
            step = next(epoch_iterator)
            batches, items = collect(iter(step), len(step), device)
            batches = [_MicroBatches(batches)]
        else:
            batches, items = collect(epoch_iterator, num_batches, device)
        self._samples_seen += loader.samples_in(num_batches)
        return batches, items

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        train = super().training_step  # type: ignore[misc]
        if not isinstance(inputs, _MicroBatches):
            return train(model, inputs, *args, **kwargs)
        self.current_gradient_accumulation_steps = len(inputs)  # what a mean loss is divided by
        syncs_each = self.accelerator.gradient_state.plugin_kwargs.get("sync_each_batch")
        loss = 0
        for batch in inputs[:-1]:
            with nullcontext() if syncs_each else self.accelerator.no_sync(model):
                loss += train(model, batch, *args, **kwargs)
        return loss + train(model, inputs[-1], *args, **kwargs)

    def floating_point_ops(self, inputs: Any) -> Any:
        return sum(map(super().floating_point_ops, _each(inputs)))  # type: ignore[misc]

    def _track_num_input_tokens(self, inputs: Any) -> None:
        for batch in _each(inputs):
            super()._track_num_input_tokens(batch)  # type: ignore[misc]

    def _finalize_training(self, trial: Any, num_train_samples: float, start_time: float) -> Any:
        if self._samples_seen:  # it reports the share of the steps that this call has run
            steps = self.state.global_step - self._resumed.global_step
            num_train_samples = self._samples_seen * self.state.max_steps / max(steps, 1)
        return super()._finalize_training(trial, num_train_samples, start_time)  # type: ignore[misc]


def _saved_in(state: Any) -> dict[str, Any]:
    saved: dict[str, Any] = state.stateful_callbacks.get(CroupierCallback.__name__, {})
    if "sampler" not in saved:
        raise StateError(f"the checkpoint holds no sampler state; {START_OVER}")
    return saved


def _replanned(what: str) -> ValueError:
    return ValueError(
        f"replan changed the length of {what}; resume from a checkpoint with the changed plan"
    )


def _each(inputs: Any) -> list[Any]:
    return inputs if isinstance(inputs, _MicroBatches) else [inputs]
