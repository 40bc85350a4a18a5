"""Exact resumption under Lightning's `Trainer`. Tested with lightning 2.6.6."""

from typing import Any

import lightning
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.overrides.distributed import _IndexBatchSamplerWrapper
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import CombinedLoader

from croupier._base import checks
from croupier._base.errors import warn
from croupier.frameworks._loaders import (
    length_in,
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

    The training loader must be one that `Sampler.track` returned. The callback also refuses an
    evaluation loader that is sharded twice or by the wrong ranks, and tells a
    `BasePredictionWriter` the indices of a tracked loader's batches.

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
        reloads = trainer.reload_dataloaders_every_n_epochs  # type: ignore[attr-defined]
        if trainer.max_epochs != epoch + 1 and not reloads:
            _require_length(trainer, epoch + 1)  # better now than after an epoch of training
        _require_length(trainer, epoch)
        if self._is_resuming:
            self._restore(loader.sampler, epoch)
            _set_batches_done(trainer, len(loader) - loader.batches_in(loader.sampler.remaining))
        self._is_interrupted = False
        self._settle(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _require_length(trainer, trainer.current_epoch)
        self._settle(trainer)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if self._settled_step != trainer.global_step:
            self._settle(trainer)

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


def _require_length(trainer: Trainer, epoch: int) -> None:
    length, limit = length_in(_train_loader(trainer), epoch), trainer.limit_train_batches
    limited = min(length, limit) if isinstance(limit, int) else int(length * limit)
    require_length("Lightning", int(trainer.num_training_batches), epoch, limited)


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
        self.seen_batch_indices = self  # type: ignore[assignment]

    def __len__(self) -> int:
        return len(self._sampler)

    def __getitem__(self, batch: int) -> Any:
        progress, rank = progress_of(self._sampler), self._sampler.rank
        deal, per_batch = progress.rest, self.batch_size // (progress.layout.batch_size or 1)
        steps = range(deal.steps_of(rank))[batch * per_batch : (batch + 1) * per_batch]
        keys = [deal.step(step, rank) for step in steps]
        return keys[0] if per_batch == 1 and isinstance(keys[0], list) else keys
