"""Exact resumption under Lightning's `Trainer`. Tested with lightning 2.6.6."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import CombinedLoader

from croupier._base.errors import warn
from croupier.frameworks import _lightning_inside as inside
from croupier.frameworks._lightning_inside import KEY, train_loader
from croupier.frameworks._loaders import (
    length_in,
    require_accumulation,
    require_data_parallel,
    sampler_of,
)
from croupier.public import AnyPlan
from croupier.sampler.sampler import Sampler
from croupier.sampler.tracking import Tracked

__all__ = ["SamplerCallback"]


class SamplerCallback(Callback):
    """Saves the training sampler in each checkpoint, and resumes it on any number of ranks.

    The training loader must be one that `Sampler.track` returned. Each epoch is as long as the plan
    says, also after `Sampler.replan`. Under a split, the callback refuses options by which an
    update would not be one step. It also refuses an evaluation loader that is sharded twice or by
    the wrong ranks, and tells a `BasePredictionWriter` the indices of a tracked loader's batches.
    """

    def __init__(self) -> None:
        self._is_resuming = False
        self._loaded: dict[str, Any] | None = None  # waits for the loader, which is made later
        self._settled_step: int | None = None  # the last update
        self._settled_state: dict[str, Any] = {}
        self._is_interrupted = False
        self._estimated: int | None = None  # the length that estimated_stepping_batches went by
        self._counted: AnyPlan | None = None  # the plan that Lightning has this epoch's length from

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        reloads = trainer.reload_dataloaders_every_n_epochs  # type: ignore[attr-defined]
        # Nothing but that estimate makes the loader so early.
        is_estimated = isinstance(trainer.train_dataloader, Tracked) and not reloads
        self._estimated = int(trainer.num_training_batches) if is_estimated else None

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._is_resuming:
            checkpoint[KEY] = self._loaded
        elif trainer.train_dataloader is not None:
            checkpoint[KEY] = train_loader(trainer).state_dict()
            if self._is_interrupted and self._settled_step == trainer.global_step:
                inside.rewind(checkpoint, self._settled_state)

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        has_trained = checkpoint["global_step"] or checkpoint.get(KEY)  # not so for a tuner's
        if trainer.state.fn == TrainerFn.FITTING and has_trained:
            self._is_resuming, self._loaded = True, checkpoint.get(KEY)
            inside.amend_saved_loop(checkpoint, self._loaded)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loader, epoch = train_loader(trainer), trainer.current_epoch
        _require_data_parallel(trainer, loader.sampler)
        _require_whole_steps(trainer, loader)
        changed = max((change.at[0] for change in loader.sampler.plan.changes), default=0)
        for later in sorted({epoch + 1, changed, changed + 1}):  # better now than after hours
            if epoch < later < (trainer.max_epochs or 0):
                self._require_estimate(trainer, later)
        self._begin_epoch(trainer)
        if self._is_resuming:
            self._restore(loader.sampler, epoch)
            inside.set_batches_done(
                trainer, len(loader) - loader.batches_in(loader.sampler.remaining)
            )
        self._is_interrupted = False
        self._settle(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin_epoch(trainer)
        self._settle(trainer)

    def on_train_batch_start(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._counted != (plan := train_loader(trainer).sampler.plan):
            self._counted = plan
            inside.count_again(trainer)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._settled_step != trainer.global_step:
            self._settle(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._counted is not None and self._counted != train_loader(trainer).sampler.plan:
            inside.end_replanned_epoch(trainer)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._is_interrupted = True

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _check_evaluation(trainer, trainer.val_dataloaders)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _check_evaluation(trainer, trainer.test_dataloaders)

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _check_evaluation(trainer, trainer.predict_dataloaders)
        for loader in _each(trainer.predict_dataloaders):
            if isinstance(loader, Tracked):
                loader.batch_sampler = inside.BatchIndices(loader)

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
        state = train_loader(trainer).state_dict()
        self._settled_step, self._settled_state = trainer.global_step, state

    def _restore(self, sampler: Sampler, epoch: int) -> None:
        if self._loaded is None:
            warn(f"the checkpoint holds no sampler state, so epoch {epoch} runs from its start")
        else:
            sampler.load_state_dict(self._loaded)
        if sampler.epoch != epoch:
            sampler.seek(0)  # or set_epoch would warn of what limit_train_batches left out
        sampler.set_epoch(epoch)
        self._is_resuming, self._loaded = False, None


def _length(trainer: Trainer, epoch: int) -> int:
    return inside.limited(trainer, length_in(train_loader(trainer), epoch))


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
        remedy = "" if split.budget else "use sampler.track(loader, flat=True), or "
        raise ValueError(
            "each step of this split is a list of micro-batches, which Lightning would take for "
            f"one batch; {remedy}set automatic_optimization=False and loop over the list"
        )
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    if any(isinstance(each, GradientAccumulationScheduler) for each in callbacks):
        raise ValueError(
            "a GradientAccumulationScheduler would join or cut the steps of a split; remove it, "
            "and grow the steps in the plan with plan.then"
        )
    require_accumulation(loader, "accumulate_grad_batches", trainer.accumulate_grad_batches)


def _require_data_parallel(trainer: Trainer, sampler: Sampler) -> None:
    if sharding := trainer.distributed_sampler_kwargs:
        require_data_parallel(sampler, "Lightning", sharding["num_replicas"])


def _check_evaluation(trainer: Trainer, loaders: Any) -> None:
    for loader in _each(loaders):
        inside.refuse_second_sharding(loader)
        if (sampler := sampler_of(loader)) is not None:
            _require_data_parallel(trainer, sampler)


def _each(loaders: Any) -> list[Any]:
    return (loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders)).flattened
