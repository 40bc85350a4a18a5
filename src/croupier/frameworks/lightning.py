"""Exact resumption under Lightning's `Trainer`. Tested with lightning 2.6.6."""

from typing import Any

import lightning
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import (
    GradientAccumulationScheduler,
    RichProgressBar,
    TQDMProgressBar,
)
from lightning.pytorch.overrides.distributed import _IndexBatchSamplerWrapper
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import CombinedLoader

from croupier._base import checks
from croupier._base.errors import warn
from croupier._base.plan import Plan
from croupier.changes.changed import Changed
from croupier.frameworks._loaders import (
    flat_of,
    length_in,
    require_accumulation,
    require_data_parallel,
    require_length,
    require_version,
    sampler_of,
)
from croupier.sampler.sampler import Sampler, progress_of
from croupier.sampler.tracking import Tracked

__all__ = ["SamplerCallback"]

_KEY = "croupier"

require_version(lightning, "2.5")  # for restarted_on_train_batch_end


class SamplerCallback(Callback):
    """Saves the training sampler in each checkpoint, and resumes it on any number of ranks.

    The training loader must be one that `Sampler.track` returned. Each epoch is as long as the plan
    says, also after `Sampler.replan`. Under a split, the callback refuses options by which an
    update would not be one step. It also refuses an evaluation loader that is sharded twice or by
    the wrong ranks, and tells a `BasePredictionWriter` the indices of a tracked loader's batches.

    Args:
        strict: If false, the checkpoint may be another plan's, as in `Sampler.load_state_dict`.
    """

    def __init__(self, *, strict: bool = True) -> None:
        self._strict = checks.flag("strict", strict)
        self._is_resuming = False
        self._loaded: dict[str, Any] | None = None  # waits for the loader, which is made later
        self._settled_step: int | None = None  # the last update
        self._settled_state: dict[str, Any] = {}
        self._is_interrupted = False
        self._estimated: int | None = None  # the length that estimated_stepping_batches went by
        self._counted: Plan | None = None  # the plan that Lightning has this epoch's length from

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        reloads = trainer.reload_dataloaders_every_n_epochs  # type: ignore[attr-defined]
        # Nothing but that estimate makes the loader so early.
        is_estimated = isinstance(trainer.train_dataloader, Tracked) and not reloads
        self._estimated = int(trainer.num_training_batches) if is_estimated else None

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._is_resuming:
            checkpoint[_KEY] = self._loaded
        elif trainer.train_dataloader is not None:
            checkpoint[_KEY] = _train_loader(trainer).state_dict()
            if self._is_interrupted and self._settled_step == trainer.global_step:
                _rewind(checkpoint, self._settled_state)  # later batches never reached the weights

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        has_trained = checkpoint["global_step"] or checkpoint.get(_KEY)  # not so for a tuner's
        if trainer.state.fn == TrainerFn.FITTING and has_trained:
            self._is_resuming, self._loaded = True, checkpoint.get(_KEY)
            _amend_saved_loop(checkpoint, self._loaded)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loader, epoch = _train_loader(trainer), trainer.current_epoch
        _require_data_parallel(trainer, loader.sampler)
        _require_whole_steps(trainer, loader)
        changed = loader.sampler.plan._at.epoch if isinstance(loader.sampler.plan, Changed) else 0
        for later in sorted({epoch + 1, changed, changed + 1}):  # better now than after hours
            if epoch < later < (trainer.max_epochs or 0):
                self._require_estimate(trainer, later)
        self._begin_epoch(trainer)
        if self._is_resuming:
            self._restore(loader.sampler, epoch)
            _set_batches_done(trainer, len(loader) - loader.batches_in(loader.sampler.remaining))
        self._is_interrupted = False
        self._settle(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin_epoch(trainer)
        self._settle(trainer)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self._counted is not (plan := _train_loader(trainer).sampler.plan):
            self._counted = plan
            _count_again(trainer)
            _show_length(trainer, batch_idx)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._settled_step != trainer.global_step:
            self._settle(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._counted is not None and self._counted is not _train_loader(trainer).sampler.plan:
            _end_replanned_epoch(trainer)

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
                loader.batch_sampler = _BatchIndices(loader)

    def _begin_epoch(self, trainer: Trainer) -> None:
        self._require_estimate(trainer, trainer.current_epoch)
        self._counted = None
        if length := _limited(trainer, length_in(_train_loader(trainer), trainer.current_epoch)):
            _set_length(trainer, length)  # at 0, Lightning would end the whole run

    def _require_estimate(self, trainer: Trainer, epoch: int) -> None:
        if self._estimated is not None:
            require_length(
                "a schedule from trainer.estimated_stepping_batches",
                self._estimated,
                epoch,
                _limited(trainer, length_in(_train_loader(trainer), epoch)),
                otherwise="give the Trainer max_steps in place of max_epochs",
            )

    def _settle(self, trainer: Trainer) -> None:
        state = _train_loader(trainer).state_dict()
        self._settled_step, self._settled_state = trainer.global_step, state

    def _restore(self, sampler: Sampler, epoch: int) -> None:
        if self._loaded is None:
            warn(f"the checkpoint holds no sampler state, so epoch {epoch} runs from its start")
        else:
            sampler.load_state_dict(self._loaded, strict=self._strict)
        if sampler.epoch != epoch:
            sampler.seek(0)  # or set_epoch would warn of what limit_train_batches left out
        sampler.set_epoch(epoch)
        self._is_resuming, self._loaded = False, None


def _train_loader(trainer: Trainer) -> Tracked[Any]:
    loader = trainer.train_dataloader
    if not isinstance(loader, Tracked):
        raise TypeError(
            f"the training loader is a {type(loader).__name__}, which Lightning may shard a second "
            "time and cannot resume; give it sampler.track(loader), and join several datasets in "
            "one plan with cr.mix"
        )
    return loader


def _limited(trainer: Trainer, length: int) -> int:
    limit = trainer.limit_train_batches
    return min(length, limit) if isinstance(limit, int) else int(length * limit)


def _require_whole_steps(trainer: Trainer, loader: Tracked[Any]) -> None:
    split, flat = progress_of(loader.sampler).layout.split, flat_of(loader)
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
    if split._nests and not flat:
        remedy = "" if split._budget else "use sampler.track(loader, flat=True), or "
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


def _show_length(trainer: Trainer, done: int) -> None:
    """Lightning's bars get no total in mid-epoch, and take the rest of `max_steps` for batches."""
    bar, module = trainer.progress_bar_callback, trainer.lightning_module
    if not isinstance(bar, TQDMProgressBar | RichProgressBar):
        return
    total = trainer.num_training_batches
    if trainer.max_steps != -1 and module.automatic_optimization:
        each = trainer.accumulate_grad_batches
        total = min(total, (done // each + trainer.max_steps - trainer.global_step) * each)
    if done:
        bar.on_train_epoch_start(trainer, module)
    if isinstance(bar, TQDMProgressBar):
        bar.train_progress_bar.total = total
    elif bar.progress and bar.train_progress_bar_id is not None:
        bar.progress.update(bar.train_progress_bar_id, total=total)


def _require_data_parallel(trainer: Trainer, sampler: Sampler) -> None:
    if sharding := trainer.distributed_sampler_kwargs:
        require_data_parallel(sampler, "Lightning", sharding["num_replicas"])


def _check_evaluation(trainer: Trainer, loaders: Any) -> None:
    for loader in _each(loaders):
        _refuse_second_sharding(loader)
        if (sampler := sampler_of(loader)) is not None:
            _require_data_parallel(trainer, sampler)


def _each(loaders: Any) -> list[Any]:
    return (loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders)).flattened


# Lightning has no public way to do what follows.


def _rewind(checkpoint: dict[str, Any], state: dict[str, Any]) -> None:
    if checkpoint[_KEY] != state:
        checkpoint[_KEY] = state
        checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]["is_last_batch"] = False


def _amend_saved_loop(checkpoint: dict[str, Any], state: dict[str, Any] | None) -> None:
    loop = checkpoint["loops"]["fit_loop"]
    loop["state_dict"].pop("combined_loader", None)  # a copy that is restored only sometimes
    if not (state and state["position"]):
        return
    # Its counts of epochs are off after a resume, or when max_steps has cut an epoch short.
    begun, epochs = state["epoch"] + 1, loop["epoch_progress"]
    reached_end = loop["epoch_loop.batch_progress"]["is_last_batch"]
    ended = begun if reached_end and epochs["current"]["processed"] >= begun else begun - 1
    for counts in epochs.values():
        counts.update(ready=begun, started=begun, processed=ended, completed=ended)


def _set_length(trainer: Trainer, length: int) -> None:
    """Lightning reads it once, and keeps it in four places."""
    loop: Any = trainer.fit_loop
    loop.max_batches = loop._data_fetcher.length = loop._combined_loader.limits = length
    if isinstance(share := trainer.val_check_interval, float) and trainer.val_check_batch:
        trainer.val_check_batch = max(int(length * share), 1)


def _count_again(trainer: Trainer) -> None:
    """Has the running epoch end where the sampler's does."""
    loader, fetcher = _train_loader(trainer), trainer.fit_loop._data_fetcher
    assert fetcher is not None
    done = fetcher.fetched - fetcher.fetched % (flat_of(loader) or 1)  # those of whole steps
    length = _limited(trainer, done + loader.batches_in(loader.sampler.remaining))
    if (length := max(length, fetcher.fetched)) != fetcher.length:
        _set_length(trainer, length)
        fetcher.done = fetcher.fetched == length
        trainer.fit_loop.epoch_loop.batch_progress.is_last_batch = fetcher.done


def _end_replanned_epoch(trainer: Trainer) -> None:
    """For a replan after the epoch's last batch had begun, which may have made it the last."""
    loop = trainer.fit_loop.epoch_loop
    was_last = loop.batch_progress.is_last_batch
    _count_again(trainer)
    if was_last and not loop.batch_progress.is_last_batch:
        raise RuntimeError(
            f"replan has made epoch {trainer.current_epoch} longer, but Lightning has ended it, "
            "and would lose the rest; replan before an epoch's last batch"
        )
    if loop.batch_progress.is_last_batch and not was_last:
        loop.update_lr_schedulers("epoch", update_plateau_schedulers=False)


def _set_batches_done(trainer: Trainer, done: int) -> None:
    """Lightning ends an epoch and validates by its own count, which is of the old world size."""
    loop, total = trainer.fit_loop.epoch_loop, int(trainer.num_training_batches)
    progress = loop.batch_progress
    progress.is_last_batch = progress.is_last_batch and done > 0
    done = total if progress.is_last_batch else min(done, total)
    completed = done - loop.restarted_on_train_batch_end  # it is about to add that one
    progress.current.load_state_dict(
        {"ready": done, "started": done, "processed": done, "completed": completed}
    )


def _refuse_second_sharding(loader: Any) -> None:
    wrapper = getattr(loader, "sampler", None)
    inner = getattr(getattr(wrapper, "dataset", None), "_sampler", None)
    if isinstance(inner, Sampler) and inner.world_size > 1:
        raise ValueError(
            f"Lightning has sharded {checks.brief(inner)} a second time, which loses data; "
            "give it sampler.track(loader)"
        )


class _BatchIndices(_IndexBatchSamplerWrapper):
    """Only of this class does Lightning ask for `seen_batch_indices[batch]`."""

    def __init__(self, loader: Tracked[Any]) -> None:
        self._sampler, self.batch_size = loader.sampler, loader.batch_sampler.batch_size
        self._flat = flat_of(loader)
        self.seen_batch_indices = self  # type: ignore[assignment]

    def __len__(self) -> int:
        return len(self._sampler) * (self._flat or 1)

    def __getitem__(self, batch: int) -> Any:
        progress, rank = progress_of(self._sampler), self._sampler.rank
        if self._flat:
            return progress.rest.step(batch // self._flat, rank)[batch % self._flat]
        deal, per_batch = progress.rest, self.batch_size // (progress.layout.batch_size or 1)
        steps = range(deal.steps_of(rank))[batch * per_batch : (batch + 1) * per_batch]
        keys = [deal.step(step, rank) for step in steps]
        return keys[0] if per_batch == 1 and isinstance(keys[0], list) else keys
