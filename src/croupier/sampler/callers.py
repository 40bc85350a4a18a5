"""Who draws from a pass, or steers it. A pass looks once, as it begins, at the stack above it."""

import os
import sys
import weakref
from _thread import get_ident
from collections.abc import Callable, Container, Iterator
from types import FrameType
from typing import Any

from croupier.sampler.passes import Pass
from croupier.sampler.whole_steps import WholeSteps

USE_LOADER = "use croupier.frameworks.torch.Loader, or wrap the outermost loader in sampler.track"


def inspect(own: Pass, is_given: bool, maker: int) -> "Deliveries | None":
    """Refuses a caller that loses samples, and tells `own` of one that hides what has arrived.

    `is_given` is whether the sampler was given its rank, and `maker` the process that made it.
    """
    _refuse_worker(own, is_given, maker)
    drawer, deliveries = get_ident(), None
    own.doubts.append(lambda: "another thread" * (get_ident() != drawer))
    for name, names in _frames(CALLERS):
        deliveries = CALLERS[name](own, names.get("self", names)) or deliveries
    return deliveries


def counts_epochs() -> bool:
    """Whether a loader is passing on its own count of passes, which knows of no resume."""
    for name, names in _frames(_COUNTERS):
        node = names["self"]  # one of torchdata's may count by the user's function
        return name != "SamplerWrapper.reset" or node.epoch_updater == node._default_epoch_updater
    return False


def takes_snapshot() -> bool:
    """Whether torchdata asks for the state, which it keeps back until its batch is delivered."""
    return any(_frames(_SNAPSHOTS))


def discards_pass() -> bool:
    """To restore a finished loader, torchdata has its workers prefetch, and then starts anew."""
    frames = _frames(["_StatefulMultiProcessingDataLoaderIter.__init__"])
    return any((names["next_iter_state"] or {}).get("_iterator_finished") for _, names in frames)


def _frames(wanted: Container[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and the locals of each such function of a host that is running, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        name = frame.f_code.co_qualname
        if name in wanted and frame.f_globals["__name__"].startswith(_HOSTS):
            yield name, frame.f_locals
        frame = frame.f_back


class Deliveries:
    """Counts for a pass what a DataLoader's workers deliver, in place of what they draw."""

    def __init__(self, own: Pass, iterator: Any) -> None:
        self._own, self._iterator, self._batches = own, weakref.ref(iterator), 0
        keys = iterator._index_sampler  # the sampler, or a batch sampler around it
        is_direct = getattr(keys, "sampler", None) is keys or type(keys).__name__ == "BatchSampler"
        if not (is_direct and getattr(iterator, "_in_order", True)):
            own.doubts.append(lambda: "a loader's workers" * (not own.is_finished))
        self.ahead: int = iterator._prefetch_factor * iterator._num_workers  # batches
        iterator._next_data = self

    def __call__(self) -> Any:
        own, iterator = self._own, self._iterator()
        assert iterator is not None
        if own.is_overtaken:
            raise RuntimeError(
                "the sampler was moved or replanned after this loader's workers had begun to "
                f"prefetch, so their batches are the wrong ones; {USE_LOADER}"
            )
        try:
            return type(iterator)._next_data(iterator)
        except StopIteration:
            own.close(is_exhausted=True)
            raise
        finally:
            self._batches += 1
            is_drained = self._batches >= iterator._send_idx
            own.done = own.drawn if is_drained else min(self._batches * own.per_batch, own.drawn)

    def __del__(self) -> None:
        self._own.close(is_exhausted=False)


def _batches(own: Pass, batcher: Any) -> None:
    own.per_batch = batcher.batch_size


def _refuse_second_sharding(own: Pass, host: str, ranks: int) -> None:
    assert own.deal
    if own.deal.world_size > 1 and ranks > 1:
        raise RuntimeError(
            f"{host} shards this sampler a second time, so most samples would never come; "
            f"{USE_LOADER}"
        )


def _shards(own: Pass, shard: Any) -> None:
    _refuse_second_sharding(own, "accelerator.prepare", shard.num_processes)


def _holds_back(own: Pass, loader: Any) -> None:
    alive = weakref.ref(loader)
    own.doubts.append(lambda: "accelerate" * (not getattr(alive(), "end_of_dataloader", True)))


def _dispatches(own: Pass, loader: Any) -> None:
    _shards(own, loader.state)
    _holds_back(own, loader)


def _lists_at_once(own: Pass, iterator: Any) -> None:
    alive = weakref.ref(iterator)
    own.doubts.append(lambda: "the loader's batch sampler" * (alive() is not None))


def _lists(own: Pass, wrapper: Any) -> None:
    _refuse_second_sharding(own, "Lightning", 2)
    own.doubts.append(lambda: "Lightning's sharding")


def _fits(own: Pass, loop: Any) -> None:
    """Left alone, Lightning resumes by its own count, and reads an epoch's length once."""
    trainer, progress = loop.trainer, loop.batch_progress.current
    adapter = sys.modules.get("croupier.frameworks.lightning")
    is_served = adapter and any(isinstance(c, adapter.SamplerCallback) for c in trainer.callbacks)
    if is_served or progress.ready != progress.completed:  # or else a batch's own code draws
        return
    assert own.deal
    is_read_again = trainer.reload_dataloaders_every_n_epochs
    if trainer.ckpt_path or not (is_read_again or own.deal.length == own.deal.plan.length(0)):
        raise RuntimeError(
            "Lightning would lose samples in a resume, or in an epoch of another length than the "
            "first; give lightning.pytorch.Trainer a croupier.frameworks.lightning.SamplerCallback"
        )


def _snapshots(own: Pass, caller: Any) -> None:
    own.is_snapshotted = True


def _saves_its_sampler(own: Pass, iterator: Any) -> None:
    _snapshots(own, iterator)
    _require_every_step(own, "snapshot_every_n_steps", getattr(iterator, "_snapshot_interval", 1))
    keys = iterator._index_sampler
    is_seen = any(hasattr(each, "state_dict") for each in (keys, iterator._sampler_iter))
    is_accelerates = type(keys).__name__ == "BatchSamplerShard"  # the sampler is one whole stream
    if not (is_seen or is_accelerates) or not getattr(iterator, "_in_order", True):
        cause = "in_order=False" if is_seen else f"a {type(keys).__name__} around the sampler"
        raise RuntimeError(
            f"with {cause}, a StatefulDataLoader cannot save the place; make it with "
            "batch_sampler=cr.Sampler(plan, batch_size=...), and leave in_order on"
        )


def _queues(own: Pass, arguments: dict[str, Any]) -> None:
    _require_every_step(own, "snapshot_frequency", arguments["snapshot_frequency"])


def _require_every_step(own: Pass, option: str, interval: int | None) -> None:
    if interval != 1 and not isinstance(own.deal, WholeSteps):
        raise RuntimeError(
            f"{option} is {interval}, so a resume would skip steps by count, which loses samples "
            "on other ranks; set it to 1, or give the sampler split=cr.Split()"
        )


_HOSTS = ("torch", "accelerate", "lightning", "pytorch_lightning")  # torchdata too
_COUNTERS = (
    "DataLoaderShard.__iter__",
    "DataLoaderDispatcher.__iter__",
    "_FabricDataLoader.__iter__",
    "SamplerWrapper.reset",
)
_SNAPSHOTS = (
    "_StatefulSingleProcessDataLoaderIter.state_dict",
    "_StatefulMultiProcessingDataLoaderIter._get_main_state",
    "BaseNode.state_dict",
)
CALLERS: dict[str, Callable[[Pass, Any], Deliveries | None]] = {
    # torch
    "BatchSampler.__iter__": _batches,
    "_MultiProcessingDataLoaderIter._try_put_index": Deliveries,
    "_BaseDataLoaderIter.__init__": _lists_at_once,
    "_BaseDataLoaderIter._reset": _lists_at_once,
    # accelerate
    "BatchSamplerShard._iter_with_split": _shards,
    "BatchSamplerShard._iter_with_no_split": _shards,
    "DataLoaderShard.__iter__": _holds_back,
    "DataLoaderDispatcher.__iter__": _dispatches,
    # Lightning and Fabric
    "_DatasetSamplerWrapper.reset": _lists,
    "_TrainingEpochLoop.advance": _fits,
    # torchdata
    "_BatchSamplerIterator.__next__": _batches,
    "_StatefulBaseDataLoaderIter._next_index": _saves_its_sampler,
    "_StatefulMultiProcessingDataLoaderIter._try_put_index": Deliveries,
    "SamplerWrapper.next": _snapshots,
    "IterableWrapper.next": _snapshots,
    "_populate_queue": _queues,
}


def _refuse_worker(own: Pass, is_given: bool, maker: int) -> None:
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    if not (data and worker and own.deal and isinstance(worker.dataset, data.IterableDataset)):
        return
    each, rest = divmod(own.deal.world_size, worker.num_workers)
    is_its_own = not rest and worker.id in (own.rank % worker.num_workers, own.rank // each)
    if not ((is_given and is_its_own) if worker.num_workers > 1 else maker == os.getpid()):
        raise RuntimeError(
            "this sampler runs in a loader's worker, so every worker repeats the same samples and "
            "the state never moves; give croupier.frameworks.torch.Loader a dataset that takes an "
            "index, or give each worker's sampler a rank of its own"
        )
