"""Counting the batches that a loader has delivered, and not those that it has prefetched."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from croupier.sampler.sampler import Sampler

T = TypeVar("T")

_ONE_FOR_ONE = (
    "it must yield one batch for each step of this sampler, in every pass, so a generator serves "
    "only once. If a framework shards it a second time, which loses data, use its adapter in "
    "croupier.frameworks"
)


class Handover:
    """The steps of a tracked pass, on offer while the loader starts up. They move no cursor."""

    def __init__(self, deal_again: Callable[[], Iterator[Any]]) -> None:
        self._deal_again = deal_again
        self.steps_drawn = 0

    def accept(self) -> Iterator[Any]:
        for self.steps_drawn, step in enumerate(self._deal_again(), 1):  # noqa: B020
            yield step


class Tracked(Generic[T]):
    """What `Sampler.track` returns. It is no DataLoader, so that frameworks leave it alone."""

    batch_sampler = None  # Lightning reads it from every evaluation loader that has a `sampler`

    def __init__(self, sampler: Sampler, loader: Iterable[T]) -> None:
        _refuse_known_traps(loader)
        self.sampler, self._loader = sampler, loader

    @property
    def dataset(self) -> Any:
        return self._loader.dataset  # type: ignore[attr-defined]

    def __len__(self) -> int:
        return self._batches_in(len(self.sampler))

    def set_epoch(self, epoch: int) -> None:
        self.sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.sampler.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        self.sampler.load_state_dict(state, strict=strict)

    def __iter__(self) -> Iterator[T]:
        self._check_length()
        cursor = self.sampler._begin()
        steps = self.sampler.remaining
        expected, per_batch = self._batches_in(steps), self._batching()[0]
        if not expected:
            cursor.steps_done = steps
            return
        handover, received = Handover(cursor.steps), 0
        for received, batch in enumerate(self._start(handover), 1):
            done = min(received * per_batch, steps)
            if received > expected or done > handover.steps_drawn:
                raise RuntimeError(
                    f"the tracked loader yielded batch {received} after drawing "
                    f"{handover.steps_drawn} steps in this pass; {_ONE_FOR_ONE}"
                )
            if cursor is not self.sampler._cursor:
                cursor.warn_of_replacement()
            cursor.steps_done = steps if received == expected else done
            yield batch
        if received < expected:
            raise RuntimeError(
                f"the tracked loader ended after {received} of {expected} batches; {_ONE_FOR_ONE}"
            )

    def _start(self, handover: Handover) -> Iterator[T]:
        """However lazy a loader is, it has begun its pass by the time of its first batch."""
        self.sampler._handover = handover
        try:
            batches = iter(self._loader)
            return chain(iter(list(islice(batches, 1))), batches)
        finally:
            self.sampler._handover = None

    def _batching(self) -> tuple[int, bool]:
        """How many steps the loader itself puts in a batch, and whether it drops a short one."""
        batcher: Any = getattr(self._loader, "batch_sampler", None)
        if batcher is not self.sampler and getattr(batcher, "sampler", None) is self.sampler:
            return getattr(batcher, "batch_size", 1), getattr(batcher, "drop_last", False)
        return 1, False

    def _batches_in(self, steps: int) -> int:
        per_batch, drop_last = self._batching()
        return steps // per_batch if drop_last else -(-steps // per_batch)

    def _check_length(self) -> None:
        try:
            length = len(self._loader)  # type: ignore[arg-type]
        except TypeError:
            return
        if length != len(self):
            raise RuntimeError(
                f"the tracked loader has {length} batches, not {len(self)}; {_ONE_FOR_ONE}"
            )


def _refuse_known_traps(loader: object) -> None:
    if not isinstance(loader, Iterable):
        raise TypeError(f"loader must be iterable, like a DataLoader; got {type(loader).__name__}")
    if isinstance(loader, Tracked):
        raise ValueError("loader is tracked already; call track once")
    if not getattr(loader, "in_order", True):
        raise ValueError(
            "loader has in_order=False, so no count can say which batches have arrived; "
            "use in_order=True"
        )
    torchdata = sys.modules.get("torchdata.stateful_dataloader")
    if torchdata and isinstance(loader, torchdata.StatefulDataLoader):
        raise ValueError(
            "loader is a StatefulDataLoader, which allows for prefetching itself and would repeat "
            "batches under track; save its own state_dict(), or track a plain DataLoader"
        )
