"""Batches of consecutive items."""

import numpy as np

from croupier._base import checks
from croupier._base.arrays import Ints
from croupier._base.call import Call
from croupier._base.checks import MAX_HELD
from croupier._base.table import PLAIN, Part, Table, spans
from croupier.batches.batches import Batches
from croupier.orders.order import Order


class BySize(Batches):
    """`order.batch(size)`. It holds nothing, and computes only the samples that are asked for."""

    _order: Order
    _same_length = True

    def __init__(self, order: Order, size: int, drop_last: bool) -> None:
        size = checks.count("size", size, least=1, most=MAX_HELD)
        drop_last = checks.flag("drop_last", drop_last)
        super().__init__(Call(Order.batch, order, size, drop_last=drop_last), order)
        self._size, self._drops_last = size, drop_last
        self._count = len(order) // size if drop_last else -(-len(order) // size)
        self._same_every_epoch = order._same_every_epoch
        self._read_ahead = max(order._read_ahead // size, 1)

    def _length(self, epoch: int) -> int:
        return self._count

    def _table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        starts = positions * self._size
        places, offsets = spans(starts, np.minimum(len(self._order) - starts, self._size), part)
        return Table(self._order._take_many(places, epoch), offsets, PLAIN)

    def _taken(self, epoch: int, count: int) -> range:
        return range(len(self._order) if count == self._count > 0 else count * self._size)
