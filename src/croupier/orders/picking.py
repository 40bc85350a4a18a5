"""One order read at other positions. Shuffles and slices are both of this kind."""

from collections.abc import Callable, Iterator

import numpy as np

from croupier._base import checks
from croupier._base.arrays import Ints, Numbers
from croupier._base.call import Call
from croupier._base.plan import Samples, first_beyond
from croupier.orders.order import ChunkSource, Order, in_chunks


class Rearranged(Order):
    """Reads every position of `source` equally often in an epoch, at `locate(positions, epoch)`."""

    def __init__(
        self,
        call: Call,
        source: Order,
        size: int,
        locate: Callable[[Ints, int], Ints],
        *,
        by_epoch: bool = False,
    ) -> None:
        super().__init__(call, size, source._index_bound, source)
        self._source, self._locate, self._by_epoch = source, locate, by_epoch
        self._same_every_epoch = source._same_every_epoch and not by_epoch
        self._same_samples = source._same_samples

    def _take(self, positions: Ints, epoch: int) -> Ints:
        return self._source._take(self._locate(positions, epoch), epoch)

    def _possible_samples(self) -> Samples:
        return self._source._possible_samples()

    def _possible_at(self, positions: ChunkSource) -> Samples:
        if self._by_epoch:
            return super()._possible_at(positions)
        return self._source._possible_at(lambda: (self._locate(at, 0) for at in positions()))

    def _mean(self, by_sample: Numbers) -> float:
        return self._source._mean(by_sample)


def interleaved(positions: Ints, size: int, runs: int) -> Ints:
    """Where each position reads when `size` items are cut into runs that take turns."""
    length, longer = divmod(size, runs)
    turn, run = positions // runs, positions % runs
    return run * length + np.minimum(run, longer) + turn


class Picked(Order):
    """`source[positions]`."""

    def __init__(self, source: Order, positions: Order) -> None:
        remedy = "order.take(positions) gives items, and order[cr.subset(positions)] an order"
        checks.instance("an order's subscript, unless it is a slice,", positions, Order, remedy)
        if positions._index_bound > len(source):
            for piece in positions._possible_samples():
                _require_within(source, piece)
        call = Call(Order.__getitem__, source, positions)
        super().__init__(call, len(positions), source._index_bound, source)
        self._source, self._positions = source, positions
        self._same_every_epoch = source._same_every_epoch and positions._same_every_epoch
        self._same_samples = source._same_every_epoch and positions._same_samples

    def _take(self, positions: Ints, epoch: int) -> Ints:
        chosen = self._positions._take(positions, epoch)
        _require_within(self._source, chosen)  # a user's function can stray in any epoch
        return self._source._take(chosen, epoch)

    def _possible_samples(self) -> Samples:
        return self._source._possible_at(lambda: in_chunks(self._positions._possible_samples()))

    def _possible_at(self, positions: ChunkSource) -> Samples:
        def chosen() -> Iterator[Ints]:
            return in_chunks(self._positions._possible_at(positions))

        return self._source._possible_at(chosen)

    def _mean(self, by_sample: Numbers) -> float:
        if self._source._same_every_epoch and not self._positions._same_every_epoch:
            # The positions may know their mean, which is exact and spares a walk over every draw.
            top = min(self._positions._index_bound, len(self._source))
            if top <= max(len(by_sample), self._size):
                samples = self._source._take_many(range(top), 0)
                return self._positions._mean(by_sample.take(samples, mode="clip"))
        return super()._mean(by_sample)


class Slice(Order):
    """`source[a:b:c]`."""

    _same_every_epoch = _same_samples = True

    def __init__(self, source: Order, ends: slice) -> None:
        if not source._same_every_epoch:
            raise ValueError(
                "this order changes with the epoch, so a slice of it would hold other samples in "
                "each, and a train/validation split would leak; split with cr.divide(keys, "
                "shares), before mixing or repeating. For other uses, order.at_epoch(0)[a:b] is a "
                "fixed part, and order[cr.indices(n)] the first n of each epoch"
            )
        given = {"start": ends.start, "stop": ends.stop, "step": ends.step}
        ends = slice(
            *(
                None if end is None else checks.integer(f"a slice's {name}", end)
                for name, end in given.items()
            )
        )
        chosen = range(len(source))[ends]
        call = Call(Order.__getitem__, source, ends)
        super().__init__(call, len(chosen), source._index_bound, source)
        self._source = source
        self._start, self._step = chosen.start if chosen else 0, chosen.step if chosen[1:] else 1

    def _take(self, positions: Ints, epoch: int) -> Ints:
        return self._source._take(self._start + positions * self._step, epoch)

    def _possible_samples(self) -> Samples:
        if self._step == 1 and (run := self._source._as_range()) is not None:
            return iter([run[self._start : self._start + len(self)]])
        return self._walk()


def _require_within(source: Order, positions: range | Ints) -> None:
    if (first := first_beyond(len(source), positions)) is not None:
        raise ValueError(
            f"order[other]: other gives position {first}, but the order has {len(source):,} items; "
            "positions must be below that"
        )
