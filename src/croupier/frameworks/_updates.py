"""Has the transformers `Trainer` take its epochs and updates from a plan.

Left alone, it reads the loader's length once and works out its place from `global_step`. Every
private name of the `Trainer` that croupier relies on is in this file.
"""

import math
import sys
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers import Trainer, TrainerCallback, TrainerState, TrainingArguments
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_callback import ExportableState

from croupier._base.errors import StateError
from croupier._base.plan import Plan
from croupier.frameworks._loaders import require_host, rewound
from croupier.frameworks.torch import Loader
from croupier.sampler.deal import REPEAT
from croupier.sampler.sampler import Sampler

START_OVER = "set ignore_data_skip=True to let the Trainer pick an epoch and run all of it"

_OVERRIDDEN = """_inner_training_loop set_initial_training_values _init_training_state _run_epoch
    get_batch_samples get_resumed_dataloader _track_num_input_tokens floating_point_ops
    _finalize_training _maybe_log_save_evaluate"""
require_host(transformers, "5.25", Trainer, *_OVERRIDDEN.split())
_AnyTrainer: Any = object  # which follows the mixin among the user's bases


class Updates(Loader):
    """The Trainer's loader. An update is `accumulation` of its batches, or an epoch's last few."""

    lag = 0  # how far `global_step` is behind the schedule, as after an epoch was cut short

    def __init__(self, dataset: Any, sampler: Sampler, args: Any, **options: Any) -> None:
        split, seed = sampler.options.split, args.seed if args.data_seed is None else args.data_seed
        self.is_nested = bool(split and split.budget)  # a batch is a list of micro-batches
        flat = bool(split) and not self.is_nested
        super().__init__(dataset, sampler, seed=seed, flat=flat, **options)
        self.accumulation: int = args.gradient_accumulation_steps
        self._drops = lru_cache(2)(_ends_short) if split and args.dataloader_drop_last else None
        # It refuses those steps of an epoch, if the trainer cannot take them.
        self.check: Callable[[int, range], None] = lambda epoch, steps: None

    def length_in(self, epoch: int) -> int:
        return super().length_in(epoch) - self._dropped_in(epoch)

    def _dropped_in(self, epoch: int) -> int:
        return self.batches_in(self._drops(self.cursor.plan, epoch)) if self._drops else 0

    @property
    def left(self) -> int:
        """The batches that are left of the sampler's epoch, between two updates."""
        return max(super().left - self._dropped_in(self.sampler.epoch), 0)

    @property
    def updates_done(self) -> int:
        """On other ranks the place may lie within an update, so it counts back from the end."""
        return self.updates_of(len(self)) - self.updates_of(self.left)

    def updates_of(self, batches: int) -> int:
        return -(-batches // self.accumulation)

    def take(self, batches: Iterator[Any]) -> tuple[list[Any], list[float], int]:
        """The next update's micro-batches, the samples of each ÷ those of the job's average one,
        and the job's samples. Repeats are not counted."""
        taken, sizes, total = list[Any](), [], 0
        for batch in islice(batches, min(self.accumulation, self.left)):
            if not (self.flat and taken) and (delivered := self.cursor.now.delivered):  # a new step
                deal, first, stop = delivered
                total += int((deal.hands(range(first, stop)).places != REPEAT).sum())
                sizes += [marks.count(False) for marks in self.sampler.repeats()]
            taken += batch if self.is_nested else [batch]
        parts = len(taken) * self.sampler.world_size
        return taken, [size * parts / total for size in sizes], total

    def settle(self) -> None:
        """After an update. A checkpoint may come at any time, and goes back to here."""
        self._settled: tuple[Any, dict[str, Any]] = self.cursor.place, {"lag": self.lag}

    def save(self) -> dict[str, Any]:
        return {"sampler": rewound(self, self._settled[0]), **self._settled[1]}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.load_state_dict(saved["sampler"])
        self.lag = saved.get("lag", 0)
        if not self.left:
            self.sampler.seek(0)  # it gives up what dataloader_drop_last leaves out
            self.set_epoch(self.sampler.epoch + 1)

    def schedule(self, args: TrainingArguments, step: int) -> dict[int, int]:
        """The `global_step` at which each epoch begins, from the sampler's at `step` up to the
        first that is not run."""
        (epoch, first), by_steps = self.cursor.place, args.max_steps > 0
        starts = {epoch: step}
        while step < args.max_steps if by_steps else epoch < args.num_train_epochs:
            if not (updates := self.updates_of(self.length_in(epoch))):
                raise ValueError(
                    f"epoch {epoch} of the plan has no step, so the Trainer would stop there; "
                    "make the steps smaller, or skip fewer"
                )
            by_epochs = math.ceil(args.num_train_epochs * updates) - epoch * updates
            updates = min(updates, args.max_steps - step if by_steps else by_epochs)
            self.check(epoch, range(first, updates))
            epoch, first, step = epoch + 1, 0, step + updates
            starts[epoch] = step
        return starts


class CroupierCallback(TrainerCallback, ExportableState):
    """Keeps the loader's state in `trainer_state.json`, under the name of this class."""

    def __init__(self, **stored: Any) -> None:
        """The Trainer may build it again from the `args` in a checkpoint, where 0.2 had some."""
        self._loader: Updates | None = None

    def state(self) -> dict[str, Any]:
        saved = {} if self._loader is None else self._loader.save()
        return {"args": {}, "attributes": {}, **saved}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        state.stateful_callbacks.setdefault(type(self).__name__, {})
        self._loader = kwargs["train_dataloader"]

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        kwargs["train_dataloader"].settle()


class _Length:
    """An epoch's batches. The Trainer keeps them in a local variable, and a replan changes them."""

    given = left = 0

    def __eq__(self, batches: object) -> bool:
        return batches == self.given + self.left

    def __rtruediv__(self, batches: int) -> float:
        return batches / (self.given + self.left)

    def __mod__(self, accumulation: int) -> int:
        return 0  # `Updates.take` knows an update's batches


class _MicroBatches(list[Any]):
    """Those of one update, which the Trainer takes for one batch."""


class UpdatesMixin(_AnyTrainer):  # type: ignore[misc]
    """For a trainer whose loader is an `Updates`."""

    compute_loss: Any
    control: Any
    lr_scheduler: Any
    _resumed = TrainerState()

    def _inner_training_loop(self, *args: Any, **kwargs: Any) -> Any:
        """The Trainer counts its updates before it reads the checkpoint, so read that first."""
        folder = kwargs.get("resume_from_checkpoint")
        is_saved = folder and (path := Path(folder, TRAINER_STATE_NAME)).is_file()
        self._resumed = TrainerState.load_from_json(str(path)) if is_saved else TrainerState()
        self._weights, compute = deque[float](), self.compute_loss
        self.compute_loss = partial(self._weighed, compute)  # an override would miss a subclass's
        try:
            return super()._inner_training_loop(*args, **kwargs)
        finally:
            self.compute_loss = compute

    def set_initial_training_values(self, args: TrainingArguments, dataloader: Any) -> Any:
        _, *figures, _ = super().set_initial_training_values(args, dataloader)
        self._updates: Updates = dataloader
        if step := 0 if args.ignore_data_skip else self._resumed.global_step:
            _restore(dataloader, self._resumed)
        self._schedule(step)
        self._epochs, self._samples_seen = max(self._starts), 0
        return self._epochs, *figures, max(self._starts.values())

    def _schedule(self, step: int) -> None:
        loader = self._updates
        self._starts = loader.schedule(self.args, step - loader.updates_done + loader.lag)
        self._scheduled = loader.sampler.plan

    def _init_training_state(self, *args: Any, **kwargs: Any) -> Any:
        """Returns the epoch to begin in, and how many of its batches are done."""
        super()._init_training_state(*args, **kwargs)
        loader = self._updates
        if self.args.ignore_data_skip:
            loader.set_epoch(bisect_right(list(self._starts.values()), self.state.global_step) - 1)
        loader.settle()
        if self.state.global_step >= self.state.max_steps:
            return self.state.num_train_epochs, 0
        return loader.sampler.epoch, loader.updates_done * loader.accumulation

    def _run_epoch(self, *, epoch: int, **kwargs: Any) -> None:
        """A replan may add updates and epochs, so `get_batch_samples` ends each epoch."""
        loader, self._length = self._updates, _Length()
        kwargs |= {"steps_in_epoch": self._length, "num_update_steps_per_epoch": sys.maxsize}
        while True:
            loader.set_epoch(epoch)
            loader.lag = self._starts[epoch] + loader.updates_done - self.state.global_step
            self._length.given = loader.updates_done * loader.accumulation
            self._begin_epoch(kwargs["model"])
            super()._run_epoch(epoch=epoch, **kwargs)
            self.control.should_training_stop |= (epoch := epoch + 1) >= max(self._starts)
            if self.control.should_training_stop or epoch < self._epochs:
                return
            self.control = self.callback_handler.on_epoch_begin(self.args, self.state, self.control)

    def get_resumed_dataloader(self, dataloader: Updates, num_batches: int) -> Updates:
        """Skips nothing, since the sampler has its position from the checkpoint."""
        return dataloader

    def _begin_epoch(self, model: Any) -> None:
        """For the mixins that build on this one."""

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> Any:
        self._follow_replan()
        return super()._maybe_log_save_evaluate(*args, **kwargs)

    def _follow_replan(self) -> None:
        """Gives the run the length and the rates that a resume from here would have."""
        if self._scheduled == self._updates.sampler.plan:
            return
        self._schedule(step := self.state.global_step)
        before, self.state.max_steps = self.state.max_steps, max(self._starts.values())
        if step >= min(before, self.state.max_steps):
            self.control.should_training_stop = step >= self.state.max_steps
        held = self.lr_scheduler
        running = getattr(held, "scheduler", held)
        if getattr(self, "_created_lr_scheduler", False) and hasattr(running, "lr_lambdas"):
            self.lr_scheduler = None
            spare = torch.optim.SGD([torch.zeros(1)], lr=self.args.learning_rate)
            made = self.create_scheduler(self.state.max_steps, spare)
            running.lr_lambdas, self.lr_scheduler = made.lr_lambdas * len(running.lr_lambdas), held

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: Any
    ) -> Any:
        self._follow_replan()
        if self.control.should_training_stop or not self._updates.left:
            self.control.should_epoch_stop = True
            return [], None
        taken, weights, samples = self._updates.take(epoch_iterator)
        counted = (b if w else _unlabelled(b) for b, w in zip(taken, weights, strict=True))
        batches, items = super().get_batch_samples(counted, len(taken), device)
        if not all(weights):  # with no label at all, a loss would be NaN
            batches, items = taken, items.clamp(min=1) if torch.is_tensor(items) else items
        self._weights = deque(map(bool, weights) if _sums_loss(self, items) else weights)
        self._samples_seen += samples
        batches = [_MicroBatches(batches)] if self._updates.is_nested else batches
        self._length.given += len(batches)
        self._length.left = self._updates.left
        return batches, items

    def _weighed(self, compute: Any, *args: Any, **kwargs: Any) -> Any:
        loss = compute(*args, **kwargs)
        is_training = self._weights and torch.is_tensor(loss) and loss.requires_grad
        return loss * self._weights[0] if is_training else loss

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        train = super().training_step
        if not isinstance(inputs, _MicroBatches):
            return train(model, inputs, *args, **kwargs)
        self.current_gradient_accumulation_steps = len(inputs)  # what a mean loss is divided by
        syncs_each = self.accelerator.gradient_state.plugin_kwargs.get("sync_each_batch")
        loss = 0
        for batch in inputs[:-1]:
            with nullcontext() if syncs_each else self.accelerator.no_sync(model):
                loss += train(model, batch, *args, **kwargs)
            self._weights.rotate(-1)
        return loss + train(model, inputs[-1], *args, **kwargs)

    def floating_point_ops(self, inputs: Any) -> Any:
        return sum(map(super().floating_point_ops, _each(inputs)))

    def _track_num_input_tokens(self, inputs: Any) -> None:
        self._weights.rotate(-1)  # it follows each `training_step`
        for batch in _each(inputs):
            super()._track_num_input_tokens(batch)

    def _finalize_training(self, trial: Any, num_train_samples: float, start_time: float) -> Any:
        steps = self.state.global_step - self._resumed.global_step  # it reports their share
        samples = self._samples_seen * self.state.max_steps / max(steps, 1)
        return super()._finalize_training(trial, samples, start_time)


def _restore(loader: Updates, state: Any) -> None:
    saved = state.stateful_callbacks.get(CroupierCallback.__name__, {})
    if "sampler" in saved:
        loader.restore(saved)
    elif state.epoch % 1:
        raise StateError(
            f"the checkpoint is from mid-epoch and holds no sampler state; {START_OVER}"
        )
    else:
        loader.set_epoch(int(state.epoch))


def _ends_short(plan: Plan, epoch: int) -> bool:
    """Whether the last step is smaller than each of those just before it."""
    length = plan.length(epoch)
    sizes = plan.table(np.arange(max(length - 16, 0), length, dtype=np.int64), epoch).sizes
    return len(sizes) > 1 and bool(sizes[-1] < sizes[:-1].min())


def _sums_loss(trainer: Any, items: Any) -> bool:
    """As the Trainer judges whether a loss is divided by the update's items, or is a mean."""
    if (is_summed := trainer.loss_is_scaled_for_ga) is not None:
        return bool(is_summed)
    return bool(
        trainer.compute_loss_func or (trainer.model_accepts_loss_kwargs and items is not None)
    )


def _unlabelled(batch: Mapping[str, Any]) -> dict[str, Any]:
    labels = [name for name in ("labels", "shift_labels") if torch.is_tensor(batch.get(name))]
    return {**batch, **{name: torch.full_like(batch[name], -100) for name in labels}}


def _each(inputs: Any) -> list[Any]:
    return inputs if isinstance(inputs, _MicroBatches) else [inputs]
