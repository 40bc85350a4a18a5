"""Who draws from an untracked pass. A pass looks once, as it begins, at the stack above it."""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from croupier.sampler.passes import Pass

USE_LOADER = "use croupier.frameworks.torch.Loader, or wrap the outermost loader in sampler.track"


def inspect(own: Pass, is_given: bool, maker: int) -> "Deliveries | None":
    """Refuses a caller that loses samples, and tells `own` of one that hides what has arrived.

    `is_given` is whether the sampler was given its rank, and `maker` the process that made it.
    """
    _refuse_worker(own, is_given, maker)
    drawer, deliveries = threading.get_ident(), None
    own.doubts.append(lambda: "another thread" * (threading.get_ident() != drawer))
    frame: FrameType | None = sys._getframe()
    while frame:
        handle = CALLERS.get(frame.f_code.co_qualname)
        if handle and frame.f_globals["__name__"].startswith(_HOSTS):
            deliveries = handle(own, frame.f_locals["self"]) or deliveries
        frame = frame.f_back
    return deliveries


class Deliveries:
    """Counts for a pass what a DataLoader's workers deliver, in place of what they draw."""

    def __init__(self, own: Pass, iterator: Any) -> None:
        self._own, self._iterator, self._batches, self.drawn = own, weakref.ref(iterator), 0, 0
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
            own.done = self.drawn if is_drained else min(self._batches * own.per_batch, self.drawn)

    def __del__(self) -> None:
        self._own.close(is_exhausted=False)


def _batches(own: Pass, batcher: Any) -> None:
    own.per_batch = batcher.batch_size


def _shards_again(host: str, ranks: Callable[[Any], int]) -> Callable[[Pass, Any], None]:
    def handle(own: Pass, caller: Any) -> None:
        assert own.deal
        if own.deal.world_size > 1 and ranks(caller) > 1:
            raise RuntimeError(
                f"{host} shards this sampler a second time, so most samples would never come; "
                f"{USE_LOADER}"
            )

    return handle


def _holds_back(own: Pass, loader: Any) -> None:
    alive = weakref.ref(loader)
    own.doubts.append(lambda: "accelerate" * (not getattr(alive(), "end_of_dataloader", True)))


def _lists_at_once(own: Pass, iterator: Any) -> None:
    alive = weakref.ref(iterator)
    own.doubts.append(lambda: "the loader's batch sampler" * (alive() is not None))


def _lists(own: Pass, wrapper: Any) -> None:
    _shards_again("Lightning", lambda _: 2)(own, wrapper)
    own.doubts.append(lambda: "Lightning's sharding")


_HOSTS = ("torch", "accelerate", "lightning")
_ACCELERATE = _shards_again("accelerator.prepare", lambda shard: shard.num_processes)
CALLERS: dict[str, Callable[[Pass, Any], Deliveries | None]] = {
    "BatchSampler.__iter__": _batches,
    "_MultiProcessingDataLoaderIter._try_put_index": Deliveries,
    "_BaseDataLoaderIter.__init__": _lists_at_once,
    "_BaseDataLoaderIter._reset": _lists_at_once,
    "BatchSamplerShard._iter_with_split": _ACCELERATE,
    "BatchSamplerShard._iter_with_no_split": _ACCELERATE,
    "DataLoaderShard.__iter__": _holds_back,
    "_DatasetSamplerWrapper.__getitem__": _lists,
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
