"""Orders that read another's epochs differently: end to end, or always the same one."""

from croupier._base.arrays import Ints, Numbers
from croupier._base.call import Call
from croupier._base.plan import Reach
from croupier.orders.order import Order


class Cycle(Order):
    def __init__(self, source: Order, size: int) -> None:
        if size and not len(source):
            raise ValueError(f"size is {size}, but an empty order has nothing to cycle through")
        self._call = Call(Order.cycle, source, size)
        self._source, self._size, self._limit = source, size, source._limit
        is_aligned = not size or size % len(source) == 0
        self._fixed, self._steady = source._fixed and is_aligned, source._steady and is_aligned

    def _take(self, positions: Ints, epoch: int) -> Ints:
        first_epoch, start = divmod(epoch * self._size, len(self._source) or 1)
        return self._source._stream(positions + start, first_epoch)

    def _reach(self) -> Reach:
        return self._source._reach() if self._size else iter(())

    def _mean(self, by_sample: Numbers) -> float:
        return self._source._mean(by_sample)


class AtEpoch(Order):
    _fixed = _steady = True

    def __init__(self, source: Order, epoch: int) -> None:
        self._call = Call(Order.at_epoch, source, epoch)
        self._source, self._epoch = source, epoch
        self._size, self._limit = len(source), source._limit

    def _take(self, positions: Ints, epoch: int) -> Ints:
        return self._source._take(positions, self._epoch)

    def _reach(self) -> Reach:
        return self._source._reach() if self._source._steady else self._walk()
