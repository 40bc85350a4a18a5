"""One plan's time in force: what was left of its first epoch, and then its later ones."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from croupier._base import errors
from croupier._base.arrays import Ints
from croupier._base.call import Call
from croupier._base.plan import Plan
from croupier._base.samples import Samples, shifted
from croupier._base.table import Part, Table
from croupier.changes.joins import Stock, draws_of, order_under
from croupier.plans.batches import BatchPlan, CachedBatches
from croupier.plans.order import Listed, OrderPlan

_MOST_SAMPLES = 2**22  # in the stages that are remembered, if there are more than two
_MOST_STAGES = 64
_LANDMARKS = 16  # every so many stages, one that holds next to nothing is remembered for good


class Place(NamedTuple):
    epoch: int
    position: int

    def __str__(self) -> str:
        return f"position {self.position:,} of epoch {self.epoch}"


START = Place(0, 0)


class Stage:
    """It numbers the items of its first epoch from 0. Threads may share it.

    A run may change thousands of times, so old stages forget what they hold. Each can make that
    again from the one before.
    """

    def __init__(
        self,
        plan: Plan,
        before: Stage | None = None,
        place: Place = START,
        names: Mapping[Plan, str] = {},
    ) -> None:
        """`plan` takes over from `before`, at a place of that stage. `names` are those so far."""
        self.plan, self._before, self._place, self._names = plan, before, place, names
        self.epoch, self.is_first = place.epoch, before is None
        self._is_midway: bool = before is not None and before._has_dealt(place)
        self._number: int = 0 if before is None else before._number + 1
        self._recent: deque[Stage] = deque() if before is None else before._recent
        self._lengths: dict[int, int] = {}
        self._made: _Contents | None = None
        self.facts = self._make(before._contents if before else None).later.facts

    def __repr__(self) -> str:
        return repr(self.plan)

    def length(self, epoch: int) -> int:
        alike = min(epoch, self.epoch + 1) if self.facts.same_length else epoch
        if alike not in self._lengths:
            self._lengths[alike] = self._contents.of(epoch).length(epoch)
        return self._lengths[alike]

    def table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        return self._contents.of(epoch).table(positions, epoch, part)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        return self._contents.of(epoch).find(sample, epoch, positions)

    def draws(self, place: Place) -> Counter[Plan]:
        """How many items each source has given to the whole run."""
        if not self.is_first:
            return self._contents.stock_at(place).draws()
        return draws_of(self.plan, place.epoch, range(place.position))

    def is_end(self, place: Place) -> bool:
        """Whether it is the end of an epoch that has dealt anything."""
        return self._has_dealt(place) and place.position == self.length(place.epoch)

    def _has_dealt(self, place: Place) -> bool:
        return place.position > 0 or (place.epoch == self.epoch and self._is_midway)

    @property
    def _contents(self) -> _Contents:
        stage, forgotten = self, []
        while (contents := stage._made) is None and stage._before:
            forgotten.append(stage)
            stage = stage._before
        contents = contents or stage._make(None)
        for stage in reversed(forgotten):
            with errors.replaying():
                contents = stage._make(contents)
        return contents

    def _make(self, before: _Contents | None) -> _Contents:
        order = order_under(self.plan)
        if before is None:
            stock = Stock(order, 0, range(order.length(0)))
        else:
            stock = before.stock_at(self._place).join(order, self._names)
        self._made = contents = _Contents(self.plan, stock)
        is_lazy = isinstance(stock.left, range) and not isinstance(self.plan, CachedBatches)
        self._make_room(1 if is_lazy else order.length(0) + 1)
        return contents

    def _make_room(self, samples: int) -> None:
        """For this stage, which holds that many."""
        if not self._number % _LANDMARKS and samples * _MOST_STAGES * _LANDMARKS <= _MOST_SAMPLES:
            return
        self._recent.append(self)
        while len(self._recent) > min(max(_MOST_SAMPLES // samples, 2), _MOST_STAGES):
            oldest = self._recent.popleft()
            oldest._made = None
            for batching in _batchings(oldest.plan) if oldest.plan.facts.held else ():
                if isinstance(batching, CachedBatches):
                    batching.cache.clear()


def _batchings(plan: Plan) -> Iterator[BatchPlan]:
    """The plans that lead down to its order."""
    order = order_under(plan)
    while plan is not order and isinstance(plan, BatchPlan) and plan.inner:
        yield plan
        plan = plan.inner


class _Contents:
    """A plan's batching, over a stock."""

    def __init__(self, plan: Plan, stock: Stock) -> None:
        order = order_under(plan)
        self._plan, self._stock, self._is_batching = plan, stock, order is not plan
        self._order = stock.ledger.carried() if stock.ledger else stock.order
        self.later = plan if self._order is order else self._over(self._order)

    def of(self, epoch: int) -> Plan:
        return self._first if epoch == self._stock.epoch else self.later

    def stock_at(self, place: Place) -> Stock:
        stock = self._stock.at(place.epoch)
        if self._is_batching and isinstance(plan := self.of(place.epoch), BatchPlan):
            return stock.less(plan.taken(*place))
        return stock.less(range(place.position))

    @cached_property
    def _first(self) -> Plan:
        epoch, left = self._stock.epoch, self._stock.left
        if len(left) == self._order.length(0):
            return self.later
        rest = _Rest(self._order, epoch, left)
        if self._is_batching and not isinstance(left, range):
            return self._over(Listed(rest.call, rest.items(epoch), lanes=rest.facts.lanes))
        return self._over(rest)

    def _over(self, order: Plan) -> Plan:
        """The same batching of another order."""
        for batching in reversed([*_batchings(self._plan)]):
            order = batching.over(order)
        return order


class _Rest(OrderPlan):
    """What is left of one epoch of an order, or of a mix of batches."""

    def __init__(self, plan: Plan, epoch: int, left: range | Ints) -> None:
        parts = [plan] if isinstance(plan, OrderPlan) else []
        super().__init__(Call.of_view(), len(left), parts=parts, lanes=plan.facts.lanes)
        self._plan, self._epoch, self._left = plan, epoch, left

    def table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        left = self._left
        places = positions + left.start if isinstance(left, range) else left[positions]
        return self._plan.table(places, self._epoch, part)

    def take(self, positions: Ints, epoch: int) -> Ints:
        return self.table(positions, epoch).samples

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        if not isinstance(left := self._left, range):
            return super().find(sample, epoch, positions)
        places = shifted(positions, left.start)
        return (at - left.start for at in self._plan.find(sample, self._epoch, places))

    def samples(self) -> Samples:
        return self._plan.samples()
