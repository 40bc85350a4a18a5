"""One plan's time in force: what was left of its first epoch, and then its later ones."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from croupier._base.arrays import Ints
from croupier._base.plan import Plan, Samples
from croupier._base.table import Part, Table
from croupier.batches.batches import Batches, CachedBatches
from croupier.changes.joins import Stock, order_under
from croupier.orders.order import Order
from croupier.orders.sources import subset

_MOST_SAMPLES = 2**22  # in the stages that are remembered, if there are more than two
_MOST_STAGES = 64
_LANDMARKS = 16  # every so many stages, one that holds next to nothing is remembered for good


class Place(NamedTuple):
    epoch: int
    position: int


class Stage:
    """It numbers the items of its first epoch from 0. Threads may share it.

    A run may change thousands of times, so old stages forget what they hold. Each can make that
    again from the one before.
    """

    def __init__(self, plan: Plan, before: Stage | None = None, place: Place | None = None) -> None:
        """`plan` takes over from `before`, at a place of that stage."""
        self.plan, self._before, self._place = plan, before, place or Place(0, 0)
        self.epoch, self._same_length = self._place.epoch, False
        self._is_midway: bool = before is not None and before._has_dealt(self._place)
        self._number: int = 0 if before is None else before._number + 1
        self._recent: deque[Stage] = deque() if before is None else before._recent
        self._lengths: dict[int, int] = {}
        self._made: _Contents | None = None
        self._same_length = self._contents.later._same_length

    def __repr__(self) -> str:
        return repr(self.plan)

    def _length(self, epoch: int) -> int:
        alike = min(epoch, self.epoch + 1) if self._same_length else epoch
        if alike not in self._lengths:
            self._lengths[alike] = self._contents.length(epoch)
        return self._lengths[alike]

    def _table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        return self._contents.table(positions, epoch, part)

    def stock(self, place: Place) -> Stock:
        """What is undealt there."""
        return self._contents.stock_at(place)

    def is_end(self, place: Place) -> bool:
        """Whether it is the end of an epoch that has dealt anything."""
        return self._has_dealt(place) and place.position == self._length(place.epoch)

    def _has_dealt(self, place: Place) -> bool:
        return place.position > 0 or (place.epoch == self.epoch and self._is_midway)

    @property
    def _contents(self) -> _Contents:
        stage, forgotten = self, []
        while (contents := stage._made) is None:
            forgotten.append(stage)
            if stage._before is None:
                break
            stage = stage._before
        for stage in reversed(forgotten):
            contents = stage._make(contents)
        assert contents is not None
        return contents

    def _make(self, before: _Contents | None) -> _Contents:
        order = order_under(self.plan)
        if before is None:
            stock = Stock(order, 0, range(len(order)))
        else:
            stock = before.stock_at(self._place).join(order)
        self._made = contents = _Contents(self.plan, stock)
        is_lazy = isinstance(stock.left, range) and not isinstance(self.plan, CachedBatches)
        self._make_room(1 if is_lazy else len(order) + 1)
        return contents

    def _make_room(self, samples: int) -> None:
        """For this stage, which holds that many."""
        if not self._number % _LANDMARKS and samples * _MOST_STAGES * _LANDMARKS <= _MOST_SAMPLES:
            return
        self._recent.append(self)
        while len(self._recent) > min(max(_MOST_SAMPLES // samples, 2), _MOST_STAGES):
            oldest = self._recent.popleft()
            oldest._made = None
            for batching in _batchings(oldest.plan):
                if isinstance(batching, CachedBatches):
                    batching._held.clear()


def _batchings(plan: Plan) -> Iterator[Plan]:
    """The plans that lead down to its order."""
    order = order_under(plan)
    while plan is not order and plan._inner is not None:
        yield plan
        plan = plan._inner


class _Contents:
    """A plan's batching, over a stock."""

    def __init__(self, plan: Plan, stock: Stock) -> None:
        self._plan, self._stock = plan, stock
        self._batches = order_under(plan) is not plan
        self.later = plan if stock.order is order_under(plan) else self._over(stock.order)

    def length(self, epoch: int) -> int:
        if epoch == self._stock.epoch and not self._batches:
            return len(self._stock.left)
        return self._of(epoch)._length(epoch)

    def table(self, positions: Ints, epoch: int, part: Part | None) -> Table:
        if epoch == self._stock.epoch and not self._batches:
            left = self._stock.left
            positions = positions + left.start if isinstance(left, range) else left[positions]
        return self._of(epoch)._table(positions, epoch, part)

    def stock_at(self, place: Place) -> Stock:
        plan, taken = self._of(place.epoch), range(place.position)
        if self._batches and isinstance(plan, Batches):
            return self._stock.at(place.epoch).less(plan._taken(*place))
        return self._stock.at(place.epoch).less(taken)

    def _of(self, epoch: int) -> Plan:
        return self._first if epoch == self._stock.epoch and self._batches else self.later

    @cached_property
    def _first(self) -> Plan:
        order, epoch, left = self._stock.order, self._stock.epoch, self._stock.left
        assert isinstance(order, Order)
        if len(left) == len(order):
            return self.later
        if isinstance(left, range):
            return self._over(_Tail(order, epoch, left.start))
        return self._over(subset(order._take_many(left, epoch)))

    def _over(self, order: Plan) -> Plan:
        """The same batching of another order."""
        for batching in reversed([*_batchings(self._plan)]):
            order = batching._call.again(order)
        return order


class _Tail(Order):
    """One epoch of an order, from some position on."""

    def __init__(self, order: Order, epoch: int, start: int) -> None:
        super().__init__(order._call, len(order) - start, order._index_bound)
        self._order, self._epoch, self._start = order, epoch, start

    def _take(self, positions: Ints, epoch: int) -> Ints:
        return self._order._take(positions + self._start, self._epoch)

    def _possible_samples(self) -> Samples:
        return self._order._possible_samples()
