"""Plans whose items are lists of indices."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from croupier._base import checks, striking
from croupier._base.arrays import Ints, Numbers
from croupier._base.cache import LastEpoch
from croupier._base.call import Call
from croupier._base.plan import Plan
from croupier._base.stream import Stream, epochs_of
from croupier._base.table import PLAIN, Part, Table, spans
from croupier.plans.order import OrderPlan, within
from croupier.plans.picking import interleaved, uninterleaved


class BatchPlan(Plan):
    """A subclass supplies `length` and `table`, and `over` if it has an `order`."""

    reorders = False  # each epoch holds that epoch's batches of `inner`

    def __init__(
        self, call: Call, inner: Plan | None = None, parts: Sequence[Plan] = (), **facts: Any
    ) -> None:
        super().__init__(call, inner, parts, is_batched=True, **facts)

    @property
    def order(self) -> OrderPlan | None:
        """The order whose epochs it batches, one by one."""
        if isinstance(self.inner, BatchPlan):
            return self.inner.order if self.reorders else None
        return self.inner if isinstance(self.inner, OrderPlan) else None

    def over(self, inner: Any) -> BatchPlan:
        """The same call, on another plan in place of `inner`."""
        raise NotImplementedError

    @property
    def skipped(self) -> list[int]:
        return self.inner.skipped if isinstance(self.inner, BatchPlan) else []

    @cached_property
    def stream(self) -> Stream:
        return Stream(self)

    def taken(self, epoch: int, count: int) -> range | Ints:
        """The positions of `order` that the first `count` batches deal, from the least."""
        assert self.order
        if count in (0, self.length(epoch)):  # what it drops is dealt when the epoch ends
            return range(self.order.size if count else 0)
        checks.holdable("the order", self.order.size)
        dealt = self.table(np.arange(count, dtype=np.int64), epoch).samples
        return np.flatnonzero(striking.earliest(self.order.items(epoch), dealt))

    def draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        if self.order is None:
            return super().draws(epoch, dealt)
        return self.order.draws(epoch, self.taken(epoch, len(dealt)))


class CachedBatches(BatchPlan):
    """Plans an epoch on first use, and keeps it. A subclass supplies `_plan`."""

    def __init__(self, call: Call, inner: Plan | None = None, **facts: Any) -> None:
        held = inner.size if isinstance(inner, OrderPlan) else inner.facts.held if inner else 0
        super().__init__(call, inner, held=max(held, 1), **facts)
        self.cache = LastEpoch[Table](2 if self.facts.lanes else 1)  # a loader looks far ahead
        self._lengths: dict[int, int] = {}

    @abstractmethod
    def _plan(self, epoch: int) -> Table: ...

    def length(self, epoch: int) -> int:
        alike = 0 if self.facts.same_length else epoch
        if alike not in self._lengths:
            self._lengths[alike] = len(self.cache.get(epoch, self._plan))
        return self._lengths[alike]

    def table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        return self.cache.get(epoch, self._plan).take(positions, part)


def whole(plan: Plan, epoch: int) -> Table:
    """All the items of an epoch."""
    if isinstance(plan, CachedBatches):
        return plan.cache.get(epoch, plan._plan)
    require_holdable(plan, epoch)
    return plan.table(np.arange(plan.length(epoch), dtype=np.int64), epoch)


def require_holdable(plan: Plan, epoch: int) -> None:
    checks.holdable("the plan", guess_samples(plan, epoch))


def guess_samples(plan: Plan, epoch: int) -> int:
    """About how many an epoch holds, from the sizes of a few items."""
    length, sizes = plan.length(epoch), []
    if length > checks.MAX_HELD or not plan.facts.is_batched:
        return length

    def first(size: int) -> Ints:
        sizes.append(size)
        return np.zeros(1, np.int64)

    reach = min(length, 256) if plan.facts.held else length  # the way there has to be planned
    plan.table(np.arange(0, reach, reach // 64 + 1, dtype=np.int64), epoch, first)
    return length * sum(sizes) // max(len(sizes), 1)


class BySize(BatchPlan):
    """`order.batch(size)`. It holds nothing, and computes only the samples that are asked for."""

    inner: OrderPlan

    def __init__(self, call: Call, order: OrderPlan, size: int, drop_last: bool) -> None:
        super().__init__(
            call,
            order,
            read_ahead=max(order.facts.read_ahead // size, 1),
            same_length=True,
            same_samples=order.facts.same_samples and not drop_last,
            same_every_epoch=order.facts.same_every_epoch,
            drops_last=drop_last,
        )
        self.size = size
        self._count = order.size // size if drop_last else -(-order.size // size)

    def over(self, inner: OrderPlan) -> BatchPlan:
        return BySize(self.call.on(inner.call), inner, self.size, self.facts.drops_last)

    def length(self, epoch: int) -> int:
        return self._count

    def table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        starts = positions * self.size
        places, offsets = spans(starts, np.minimum(self.inner.size - starts, self.size), part)
        return Table(self.inner.take_many(places, epoch), offsets, PLAIN)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        places = range(self.inner.size)[positions.start * self.size : positions.stop * self.size]
        return {place // self.size for place in self.inner.find(sample, epoch, places)}

    def taken(self, epoch: int, count: int) -> range:
        return range(self.inner.size if count == self._count > 0 else count * self.size)


class BatchCycle(BatchPlan):
    """`batches.cycle(size)`."""

    inner: BatchPlan

    def __init__(self, call: Call, inner: BatchPlan, size: int) -> None:
        if size and not inner.length(0):
            raise ValueError(f"size is {size}, but the plan has no batch to cycle through")
        is_fixed = inner.facts.same_every_epoch and (not size or size % inner.length(0) == 0)
        epochs = epochs_of(inner, size)
        super().__init__(call, inner, same_length=True, same_every_epoch=is_fixed, epochs=epochs)
        self._size = size

    def length(self, epoch: int) -> int:
        return self._size

    def table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        return self.inner.stream.table(positions, epoch * self._size, part)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        return self.inner.stream.find(sample, positions, epoch * self._size)

    def draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        inner_epoch, position = self.inner.stream.after(epoch * self._size + len(dealt))
        return self.inner.draws(inner_epoch, range(position))


class Interleaved(BatchPlan):
    """`batches.interleave(runs)`. It holds nothing."""

    inner: BatchPlan
    reorders = True

    def __init__(self, call: Call, inner: BatchPlan, runs: int) -> None:
        super().__init__(call, inner)
        self.facts, self._runs = inner.facts, runs

    def over(self, inner: BatchPlan) -> BatchPlan:
        return Interleaved(self.call.on(inner.call), inner, self._runs)

    def length(self, epoch: int) -> int:
        return self.inner.length(epoch)

    def table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        places = interleaved(positions, self.length(epoch), self._runs)
        return self.inner.table(places, epoch, part)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        places = self.inner.find(sample, epoch, range(size := self.length(epoch)))
        return within(positions, (uninterleaved(place, size, self._runs) for place in places))

    def draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        if self.facts.held or not self.order:
            return super().draws(epoch, dealt)
        # What has been dealt is a stretch of each run, and needs no list.
        turns = np.arange(min(self._runs, len(dealt)), dtype=np.int64)
        starts = interleaved(turns, self.length(epoch), self._runs)
        stops = starts + (len(dealt) - 1 - turns) // self._runs + 1
        before, ends = partial(self.inner.draws, epoch), zip(starts, stops, strict=True)
        return sum((before(range(b)) - before(range(a)) for a, b in ends), before(range(0)))
