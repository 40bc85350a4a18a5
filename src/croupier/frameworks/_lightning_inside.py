"""What Lightning has no public way to do. Its private names are here, and nowhere else."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import lightning
from lightning.pytorch import Trainer
from lightning.pytorch.loops.training_epoch_loop import _TrainingEpochLoop
from lightning.pytorch.overrides.distributed import _IndexBatchSamplerWrapper
from torchmetrics import Metric

from croupier._base.errors import StateError
from croupier.frameworks._loaders import require_host
from croupier.sampler.tracking import Tracked

KEY = "croupier"  # of the sampler's state in a checkpoint

_USED = "restarted_on_train_batch_end", "update_lr_schedulers", "_should_check_val_epoch"
require_host(lightning, "2.5", _TrainingEpochLoop, *_USED)


def train_loader(trainer: Trainer) -> Tracked[Any]:
    loader = trainer.train_dataloader
    if not isinstance(loader, Tracked):
        raise TypeError(
            f"the training loader is a {type(loader).__name__}, which Lightning may shard a second "
            "time and cannot resume; give it a croupier.frameworks.torch.Loader, and join several "
            "datasets in one plan with cr.mix"
        )
    return loader


def limited(trainer: Trainer, length: int) -> int:
    limit = trainer.limit_train_batches
    return min(length, limit) if isinstance(limit, int) else int(length * limit)


def reopen_epoch(checkpoint: dict[str, Any]) -> None:
    checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]["is_last_batch"] = False


def saved_state(checkpoint: dict[str, Any]) -> dict[str, Any] | None:
    """The callback's, else Lightning's copy of the loader's. An epoch's end needs none."""
    loop = checkpoint["loops"]["fit_loop"]
    copy, *_ = loop["state_dict"].pop("combined_loader", [{}])  # it is restored only sometimes
    state = checkpoint.get(KEY) or (copy if "position" in copy else None)
    batches = loop["epoch_loop.batch_progress"]
    if not state and batches["current"]["ready"] and not batches["is_last_batch"]:
        raise StateError(
            "the checkpoint is from within an epoch and holds no sampler state, so samples would "
            "come twice; resume from an epoch's end, or to begin that epoch again, save a new "
            f"sampler's state_dict() in it as checkpoint[{KEY!r}]"
        )
    return state


def amend_saved_loop(checkpoint: dict[str, Any], state: dict[str, Any] | None) -> None:
    loop = checkpoint["loops"]["fit_loop"]
    if not (state and state["position"]):
        return
    # Its counts of epochs are off after a resume, or when max_steps has cut an epoch short.
    begun, epochs = state["epoch"] + 1, loop["epoch_progress"]
    reached_end = loop["epoch_loop.batch_progress"]["is_last_batch"]
    ended = begun if reached_end and epochs["current"]["processed"] >= begun else begun - 1
    for counts in epochs.values():
        counts.update(ready=begun, started=begun, processed=ended, completed=ended)


def set_length(trainer: Trainer, length: int) -> None:
    """Lightning reads it once, and keeps it in four places."""
    loop: Any = trainer.fit_loop
    loop.max_batches = loop._data_fetcher.length = loop._combined_loader.limits = length
    if isinstance(share := trainer.val_check_interval, float) and trainer.val_check_batch:
        trainer.val_check_batch = max(int(length * share), 1)


def count_again(trainer: Trainer) -> None:
    """Has the running epoch end where the sampler's does."""
    loader, fetcher = train_loader(trainer), trainer.fit_loop._data_fetcher
    assert fetcher is not None
    done = fetcher.fetched - fetcher.fetched % (loader.flat or 1)  # those of whole steps
    length = limited(trainer, done + loader.left)
    if (length := max(length, fetcher.fetched)) != fetcher.length:
        set_length(trainer, length)
        fetcher.done = fetcher.fetched == length
        trainer.fit_loop.epoch_loop.batch_progress.is_last_batch = fetcher.done


def end_replanned_epoch(trainer: Trainer) -> None:
    """For a replan after the epoch's last batch had begun, which may have made it the last."""
    loop = trainer.fit_loop.epoch_loop
    was_last = loop.batch_progress.is_last_batch
    count_again(trainer)
    if was_last and not loop.batch_progress.is_last_batch:
        raise RuntimeError(
            f"replan has made epoch {trainer.current_epoch} longer, but Lightning has ended it, "
            "and would lose the rest; replan before an epoch's last batch"
        )
    if loop.batch_progress.is_last_batch and not was_last:
        loop.update_lr_schedulers("epoch", update_plateau_schedulers=False)
        if loop._should_check_val_epoch():
            trainer.validating = True
            loop.val_loop.run()
            trainer.training = True


def set_batches_done(trainer: Trainer) -> None:
    """Lightning ends an epoch and validates by its own count, which is of the old world size."""
    loop, total = trainer.fit_loop.epoch_loop, int(trainer.num_training_batches)
    loader, progress = train_loader(trainer), loop.batch_progress
    done = len(loader) - loader.left
    progress.is_last_batch = progress.is_last_batch and done > 0
    done = total if progress.is_last_batch else min(done, total)
    completed = done - loop.restarted_on_train_batch_end  # it is about to add that one
    progress.current.load_state_dict(
        {"ready": done, "started": done, "processed": done, "completed": completed}
    )


def keep_metrics(trainer: Trainer) -> Callable[[], None]:
    """A function that takes back what is logged from now on, or given to a module's `Metric`."""

    def metrics() -> list[Metric]:
        found = [*(trainer._results or {}).values(), *trainer.lightning_module.modules()]
        return [each for each in found if isinstance(each, Metric)]

    def restore() -> None:
        for each in metrics():
            vars(each).update(kept.get(id(each)) or deepcopy(each._defaults))

    kept = {id(each): deepcopy(each.metric_state) for each in metrics()}
    return restore


def count_in_floats(trainer: Trainer) -> None:
    """Lightning divides a logged sum by the ranks' mean count of samples, rounded down."""
    for each in (trainer._results or {}).values():
        if "cumulated_batch_size" in vars(each):
            each.cumulated_batch_size = each.cumulated_batch_size.to(each.value.dtype)


class BatchIndices(_IndexBatchSamplerWrapper):
    """Only of this class does Lightning ask for `seen_batch_indices[batch]`."""

    def __init__(self, loader: Tracked[Any]) -> None:
        self._loader, self.sampler = loader, loader.sampler
        self.batch_size = loader.batch_sampler.batch_size
        self.seen_batch_indices = self  # type: ignore[assignment]

    def __len__(self) -> int:
        return len(self._loader)

    def __getitem__(self, batch: int) -> Any:
        deal, rank = self.sampler.deal(), self.sampler.rank
        if flat := self._loader.flat:
            return deal.step(batch // flat, rank)[batch % flat]
        per_batch = self.batch_size // (self.sampler.options.batch_size or 1)
        steps = range(deal.steps_of(rank))[batch * per_batch : (batch + 1) * per_batch]
        keys = [deal.step(step, rank) for step in steps]
        return keys[0] if per_batch == 1 and isinstance(keys[0], list) else keys
