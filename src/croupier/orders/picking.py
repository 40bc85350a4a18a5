"""One order read at the positions that another gives. Shuffles and slices are both of this kind."""

from collections.abc import Callable, Iterator

from croupier._base import checks
from croupier._base.arrays import Ints, Numbers
from croupier._base.call import Call
from croupier._base.plan import Reach, first_beyond
from croupier.orders.order import Order, Walk, in_chunks


class Picked(Order):
    """`evenly` promises that each epoch of `positions` holds every position equally often."""

    def __init__(self, call: Call, source: Order, positions: Order, *, evenly: bool) -> None:
        self._call, self._source, self._positions, self._evenly = call, source, positions, evenly
        self._size, self._limit = len(positions), source._limit
        self._fixed = source._fixed and positions._fixed
        self._steady = source._steady if evenly else source._fixed and positions._steady

    def _take(self, positions: Ints, epoch: int) -> Ints:
        chosen = self._positions._take(positions, epoch)
        if not self._evenly:  # a user's function can stray in any epoch
            _require_within(self._source, chosen)
        return self._source._take(chosen, epoch)

    def _reach(self) -> Reach:
        if self._evenly:
            return self._source._reach()
        return self._source._reach_at(lambda: in_chunks(self._positions._reach()))

    def _reach_at(self, positions: Walk) -> Reach:
        def chosen() -> Iterator[Ints]:
            return in_chunks(self._positions._reach_at(positions))

        return self._source._reach_at(chosen)

    def _mean(self, by_sample: Numbers) -> float:
        if self._evenly:
            return self._source._mean(by_sample)
        if self._source._fixed and not self._positions._fixed:
            # The positions may know their mean, which is exact and spares a walk over every draw.
            top = min(self._positions._limit, len(self._source))
            if top <= max(len(by_sample), self._size):
                samples = self._source._take_many(range(top), 0)
                return self._positions._mean(by_sample.take(samples, mode="clip"))
        return super()._mean(by_sample)


class Formula(Order):
    """Positions for `Picked` that are the same in every epoch."""

    _fixed = _steady = True

    def __init__(self, size: int, formula: Callable[[Ints], Ints]) -> None:
        self._size, self._formula = size, formula

    def _take(self, positions: Ints, epoch: int) -> Ints:
        return self._formula(positions)


def picked(source: Order, positions: Order) -> Order:
    remedy = "order.take(positions) gives items, and order[cr.subset(positions)] an order"
    checks.instance("an order's subscript, unless it is a slice,", positions, Order, remedy)
    if positions._limit > len(source):
        for piece in positions._reach():
            _require_within(source, piece)
    return Picked(Call(Order.__getitem__, source, positions), source, positions, evenly=False)


def sliced(source: Order, ends: slice) -> Order:
    if not source._fixed:
        raise ValueError(
            "this order changes with the epoch, so a slice of it would hold other samples in each, "
            "and a train/validation split would leak; use order.at_epoch(0)[a:b] for a fixed part, "
            "or order[cr.indices(n)] for the first n of each epoch"
        )
    given = {"start": ends.start, "stop": ends.stop, "step": ends.step}
    ends = slice(
        *(
            None if end is None else checks.integer(f"a slice's {name}", end)
            for name, end in given.items()
        )
    )
    chosen = range(len(source))[ends]
    start, step = chosen.start if chosen else 0, chosen.step if len(chosen) > 1 else 1
    positions = Formula(len(chosen), lambda at: start + at * step)
    return Picked(Call(Order.__getitem__, source, ends), source, positions, evenly=False)


def _require_within(source: Order, positions: range | Ints) -> None:
    if (first := first_beyond(len(source), positions)) is not None:
        raise ValueError(
            f"order[other]: other gives position {first}, but the order has {len(source):,} items; "
            "positions must be below that"
        )
