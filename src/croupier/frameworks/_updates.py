"""Has the transformers `Trainer` take its epochs and updates from a plan.

Left alone, it reads the loader's length once and works out its place from `global_step`. Every
private name of the `Trainer` that croupier relies on is in this file.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from itertools import accumulate, count
from typing import Any

from transformers import TrainingArguments

from croupier._base.errors import StateError
from croupier.frameworks._loaders import length_in
from croupier.sampler.sampler import Sampler
from croupier.sampler.tracking import Tracked

CALLBACK = "CroupierCallback"  # its name is the key in trainer_state.json
START_OVER = "set ignore_data_skip=True to let the Trainer pick an epoch and run all of it"


class Updates(Tracked[Any]):
    """A loader whose steps are the whole job's, so that any number of ranks can resume it."""

    def __init__(
        self,
        sampler: Sampler,
        loader: Iterable[Any],
        accumulation: int,
        *,
        flat: bool = False,
        is_nested: bool = False,
        check: Callable[[int, int], None] = lambda epoch, steps: None,
    ) -> None:
        super().__init__(sampler, loader, flat=flat)
        self.accumulation = accumulation
        self.is_nested = is_nested  # it yields a list of micro-batches for each update
        self.check = check  # refuses an epoch's first steps, if the trainer cannot take them

    def updates_in(self, epoch: int) -> int:
        return -(-length_in(self, epoch) // self.accumulation)

    def samples_in(self, batches: int) -> float:
        """How many samples all ranks had in the update that it last delivered."""
        return self.sampler.total()

    def save(self) -> dict[str, Any]:
        return {"sampler": self.state_dict(), "per_update": 1}

    def restore(self, saved: Mapping[str, Any]) -> int:
        """Returns how many batches of the sampler's epoch are done."""
        if (before := saved.get("per_update")) != 1:
            raise StateError(
                f"the checkpoint was saved without a split, and an update took {before} of the "
                f"plan's items where it now takes 1; resume without split, or {START_OVER}"
            )
        self.load_state_dict(saved["sampler"])
        return self.batches_in(len(self.sampler) - self.sampler.remaining)


class _MicroBatches(list[Any]):
    """Those of one update, which the Trainer takes for one batch."""


class UpdatesMixin:
    """It changes nothing for a loader that is no `Updates`."""

    args: TrainingArguments
    accelerator: Any
    state: Any
    _updates: Updates | None = None

    def set_initial_training_values(self, args: TrainingArguments, dataloader: Any) -> Any:
        self._updates = loader = dataloader if isinstance(dataloader, Updates) else None
        if loader is None:
            return super().set_initial_training_values(args, dataloader)  # type: ignore[misc]
        self._epoch_updates, self._samples_seen = list(_schedule(loader, args)), 0.0
        for epoch, updates in enumerate(self._epoch_updates):
            loader.check(epoch, updates)
        _, per_epoch, rows, samples, size, batches, _ = super().set_initial_training_values(  # type: ignore[misc]
            args, loader
        )
        return (
            len(self._epoch_updates),
            per_epoch,
            rows,
            samples,
            size,
            batches,
            sum(self._epoch_updates),
        )

    def _init_training_state(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the epoch to begin in, and how many of its batches are done."""
        guess = super()._init_training_state(*args, **kwargs)  # type: ignore[misc]
        if (loader := self._updates) is None or not (step := self.state.global_step):
            return guess
        if self.args.ignore_data_skip:
            ends = enumerate(accumulate(self._epoch_updates))
            return next((epoch for epoch, end in ends if step < end), len(self._epoch_updates)), 0
        done = loader.restore(saved_in(self.state))
        if step >= self.state.max_steps:
            return len(self._epoch_updates), 0
        epoch = loader.sampler.epoch
        return (epoch, done) if done < len(loader) else (epoch + 1, 0)

    def _run_epoch(self, **kwargs: Any) -> None:
        if (loader := self._updates) is not None:
            self._epoch_batches = kwargs["steps_in_epoch"] = length_in(loader, kwargs["epoch"])
            kwargs["num_update_steps_per_epoch"] = loader.updates_in(kwargs["epoch"])
            is_first = kwargs["epoch"] == kwargs["epochs_trained"]
            self._begin_epoch(kwargs["steps_trained_in_current_epoch"] if is_first else 0)
        super()._run_epoch(**kwargs)  # type: ignore[misc]

    def _begin_epoch(self, batches_done: int) -> None:
        """For a trainer that counts batches itself."""

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: Any
    ) -> Any:
        collect = super().get_batch_samples  # type: ignore[misc]
        if (loader := self._updates) is None:
            return collect(epoch_iterator, num_batches, device)
        if len(loader) != self._epoch_batches:
            raise ValueError(
                "replan changed the length of an epoch that the Trainer has begun; stop it, and "
                "resume from a checkpoint with the changed plan"
            )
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
        if self._updates is not None:  # it reports the share of the steps that this call has run
            steps = self.state.global_step - self._initial_global_step  # type: ignore[attr-defined]
            num_train_samples = self._samples_seen * self.state.max_steps / max(steps, 1)
        return super()._finalize_training(trial, num_train_samples, start_time)  # type: ignore[misc]


def saved_in(state: Any) -> dict[str, Any]:
    saved: dict[str, Any] = state.stateful_callbacks.get(CALLBACK, {})
    if "sampler" not in saved:
        raise StateError(f"the checkpoint holds no sampler state; {START_OVER}")
    return saved


def _schedule(loader: Updates, args: TrainingArguments) -> Iterator[int]:
    """The updates that the job makes in each of its epochs."""
    left = args.max_steps
    for epoch in count() if left > 0 else range(math.ceil(args.num_train_epochs)):
        if not (updates := loader.updates_in(epoch)):
            raise ValueError(
                f"epoch {epoch} of the plan has no step, so the Trainer would stop there; "
                "make the steps smaller, or skip fewer"
            )
        if args.max_steps <= 0:
            yield math.ceil(updates * min(args.num_train_epochs - epoch, 1))
        else:
            yield min(updates, left)
            if (left := left - updates) <= 0:
                return


def _each(inputs: Any) -> list[Any]:
    return inputs if isinstance(inputs, _MicroBatches) else [inputs]
