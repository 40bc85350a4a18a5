"""Batches of consecutive items."""

from collections.abc import Iterable

import numpy as np

from croupier._base.arrays import Ints
from croupier._base.call import Call
from croupier._base.table import PLAIN, Part, Table, spans
from croupier.plans.batches import BatchPlan
from croupier.plans.order import OrderPlan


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
