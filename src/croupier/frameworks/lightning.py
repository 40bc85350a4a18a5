"""Exact resumption under Lightning's `Trainer`. Tested with lightning 2.6.6."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import BasePredictionWriter, GradientAccumulationScheduler
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import CombinedLoader

from croupier._base.errors import StateError
from croupier.frameworks import _lightning_inside as inside
from croupier.frameworks._lightning_inside import KEY, train_loader
from croupier.frameworks._loaders import (
    repeats_in,
    require_accumulation,
    require_data_parallel,
    rewound,
    sampler_of,
)
from croupier.public import AnyPlan
from croupier.sampler.deal import REPEAT
from croupier.sampler.options import Options
from croupier.sampler.sampler import Sampler
from croupier.sampler.tracking import Tracked

__all__ = ["SamplerCallback"]


class SamplerCallback(Callback):
    """Saves the training sampler in each checkpoint, and resumes it on any number of ranks.

    The training loader must be a `Loader`, or one from `Sampler.track`. A checkpoint resumes after
    the last update, each epoch is as long as the plan says, and a batch of only repeats moves no
    weight and no metric. A `BasePredictionWriter` gets each sample once, with its index.
    """

    def __init__(self) -> None:
        self._is_resuming = False
        self._loaded: dict[str, Any] | None = None  # waits for the loader, which is made later
        self._settled_step: int | None = None  # the last update
        self._settled = (0, 0)  # the place after it
        self._loader: Tracked[Any] | None = None  # which a second fit goes on from
        self._options: dict[Tracked[Any], Options] = {}  # to give back after a prediction
        self._estimated: int | None = None  # the length that estimated_stepping_batches went by
        self._counted: AnyPlan | None = None  # the plan that Lightning has this epoch's length from
        self._evaluated: list[Any] = []  # the loaders
        self._restore_metrics: Callable[[], None] | None = None  # after a batch of repeats

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        reloads = trainer.reload_dataloaders_every_n_epochs  # type: ignore[attr-defined]
        # Nothing but that estimate makes the loader so early.
        is_estimated = isinstance(trainer.train_dataloader, Tracked) and not reloads
        self._estimated = int(trainer.num_training_batches) if is_estimated else None
        if self._loader is not None and trainer.global_step and not self._is_resuming:
            # A second fit would begin the next epoch, so it resumes the first instead.
            loops = {"fit_loop": trainer.fit_loop.state_dict()}
            self._save(trainer, self._loader, checkpoint := {"loops": loops})
            self._load(checkpoint)
            trainer.fit_loop.load_state_dict(loops["fit_loop"])

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._is_resuming:
            checkpoint[KEY] = self._loaded
        elif trainer.train_dataloader is not None:
            self._save(trainer, train_loader(trainer), checkpoint)

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        has_trained = checkpoint["global_step"] or checkpoint.get(KEY)  # not so for a tuner's
        if trainer.state.fn == TrainerFn.FITTING and has_trained:
            self._load(checkpoint)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loader, epoch = train_loader(trainer), trainer.current_epoch
        _require_data_parallel(trainer, loader.sampler)
        _require_whole_steps(trainer, loader)
        if is_resuming := self._is_resuming:
            self._restore(trainer, loader.sampler)
        changed = max((change.at[0] for change in loader.sampler.plan.changes), default=0)
        for later in sorted({epoch + 1, changed, changed + 1}):  # better now than after hours
            if epoch < later < (trainer.max_epochs or 0):
                self._require_estimate(trainer, later)
        self._begin_epoch(trainer)
        if is_resuming:
            inside.set_batches_done(trainer)
        self._settle(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin_epoch(trainer)
        self._settle(trainer)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._counted != (plan := train_loader(trainer).sampler.plan):
            self._counted = plan
            inside.count_again(trainer)
        self._keep_metrics(trainer, train_loader(trainer), batch_idx)

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Any) -> None:
        is_own = trainer.training and pl_module.automatic_optimization
        if is_own and all(repeats_in(train_loader(trainer), trainer.fit_loop.batch_idx)):
            loss.register_hook(torch.zeros_like)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self._end_batch(trainer)
        if self._settled_step != trainer.global_step:
            self._settle(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._counted is not None and self._counted != train_loader(trainer).sampler.plan:
            inside.end_replanned_epoch(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._evaluated = _checked(trainer, trainer.val_dataloaders)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._evaluated = _checked(trainer, trainer.test_dataloaders)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._keep_metrics(trainer, self._evaluated[dataloader_idx], batch_idx)

    def _keep_metrics(self, trainer: Trainer, loader: Any, number: int) -> None:
        is_filler = isinstance(loader, Tracked) and all(repeats_in(loader, number))
        self._restore_metrics = inside.keep_metrics(trainer) if is_filler else None

    def _end_batch(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._restore_metrics:
            self._restore_metrics()
            self._restore_metrics = None
        inside.count_in_floats(trainer)

    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end = _end_batch

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for loader in _checked(trainer, trainer.predict_dataloaders):
            if isinstance(loader, Tracked):
                loader.batch_sampler = inside.BatchIndices(loader)
                if _has(trainer, BasePredictionWriter):
                    self._leave_out_repeats(trainer, loader)

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        while self._options:
            loader, options = self._options.popitem()
            loader.cursor.options = options

    def _leave_out_repeats(self, trainer: Trainer, loader: Tracked[Any]) -> None:
        """As Lightning's own sampler does, it lets some ranks predict less."""
        if REPEAT not in loader.sampler.deal().hands().places:
            return
        options = self._options[loader] = loader.sampler.options
        if options.split or type(trainer.strategy) not in (DDPStrategy, SingleDeviceStrategy):
            raise ValueError(
                "the writer would also get the repeats that keep the ranks in step; leave out the "
                "split and predict under DDP, or use croupier.frameworks.torch.gather in its place"
            )
        loader.cursor.options = options._replace(remainder="uneven", min_size=None)

    def _begin_epoch(self, trainer: Trainer) -> None:
        self._require_estimate(trainer, trainer.current_epoch)
        self._counted = None
        if length := _length(trainer, trainer.current_epoch):
            inside.set_length(trainer, length)  # at 0, Lightning would end the whole run

    def _require_estimate(self, trainer: Trainer, epoch: int) -> None:
        if self._estimated is not None and (length := _length(trainer, epoch)) != self._estimated:
            raise ValueError(
                f"epoch {epoch} of this plan has {length:,} steps, but a schedule from "
                f"trainer.estimated_stepping_batches runs {self._estimated:,} in every epoch; give "
                "the Trainer max_steps in place of max_epochs, or give all epochs one length with "
                "plan.cycle(len(plan)) (with then, cycle both plans alike before you join them)"
            )

    def _settle(self, trainer: Trainer) -> None:
        self._loader = train_loader(trainer)
        self._settled_step, self._settled = trainer.global_step, self._loader.cursor.place

    def _save(self, trainer: Trainer, loader: Tracked[Any], checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = loader.state_dict()
        if self._settled_step == trainer.global_step and self._settled < loader.cursor.place:
            checkpoint[KEY] = rewound(loader, self._settled)
            inside.reopen_epoch(checkpoint)

    def _load(self, checkpoint: dict[str, Any]) -> None:
        self._is_resuming, self._loaded = True, inside.saved_state(checkpoint)
        inside.amend_saved_loop(checkpoint, self._loaded)

    def _restore(self, trainer: Trainer, sampler: Sampler) -> None:
        # A second fit may be on other data.
        with nullcontext() if trainer.ckpt_path else suppress(StateError):
            if self._loaded:
                sampler.load_state_dict(self._loaded)
        if sampler.epoch != trainer.current_epoch:
            sampler.seek(0)  # it gives up what limit_train_batches left out
        sampler.set_epoch(trainer.current_epoch)
        self._is_resuming, self._loaded = False, None


def _length(trainer: Trainer, epoch: int) -> int:
    return inside.limited(trainer, train_loader(trainer).length_in(epoch))


def _require_whole_steps(trainer: Trainer, loader: Tracked[Any]) -> None:
    split, flat = loader.sampler.options.split, loader.flat
    if not split:
        return
    limit = trainer.limit_train_batches
    cuts_a_step = flat > 1 and (limit % flat if isinstance(limit, int) else limit < 1)
    if cuts_a_step and not trainer.fast_dev_run:  # type: ignore[attr-defined]
        raise ValueError(
            f"limit_train_batches is {limit}, which may end an epoch within a step of {flat} "
            f"micro-batches; give an int that is a multiple of {flat}"
        )
    if not trainer.lightning_module.automatic_optimization:
        return
    if split.nests and not flat:
        remedy = "" if split.budget else "give the loader flat=True, or "
        raise ValueError(
            "each step of this split is a list of micro-batches, which Lightning would take for "
            f"one batch; {remedy}set automatic_optimization=False and loop over the list"
        )
    if _has(trainer, GradientAccumulationScheduler):
        raise ValueError(
            "a GradientAccumulationScheduler would join or cut the steps of a split; remove it, "
            "and grow the steps in the plan with plan.then"
        )
    require_accumulation(loader, "accumulate_grad_batches", trainer.accumulate_grad_batches)


def _require_data_parallel(trainer: Trainer, sampler: Sampler) -> None:
    if sharding := trainer.distributed_sampler_kwargs:
        require_data_parallel(sampler, "Lightning", sharding["num_replicas"])


def _checked(trainer: Trainer, loaders: Any) -> list[Any]:
    """An evaluation's loaders, as a list."""
    each = (loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders)).flattened
    for loader in each:
        if (sampler := sampler_of(loader)) is not None:
            _require_data_parallel(trainer, sampler)
    return each


def _has(trainer: Trainer, kind: type) -> bool:
    return any(isinstance(each, kind) for each in trainer.callbacks)  # type: ignore[attr-defined]
