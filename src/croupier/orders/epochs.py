"""Orders that read another's epochs differently: end to end, or always the same one."""

import numpy as np

from croupier._base.arrays import Ints, Numbers
from croupier._base.call import Call
from croupier._base.grouping import slots_by_value
from croupier._base.plan import Samples
from croupier.orders.order import Order


class Cycle(Order):
    """`source.cycle(size)`."""

    _cycles = True

    def __init__(self, source: Order, size: int) -> None:
        if size and not len(source):
            raise ValueError(f"size is {size}, but an empty order has nothing to cycle through")
        super().__init__(Call(Order.cycle, source, size), size, source._index_bound, source)
        self._source = source
        is_aligned = not size or size % len(source) == 0
        self._same_every_epoch = source._same_every_epoch and is_aligned
        self._same_samples = source._same_samples and is_aligned

    def _take(self, positions: Ints, epoch: int) -> Ints:
        first_epoch, start = self._locate(epoch, 0)
        return self._source._stream(positions + start, first_epoch)

    def _locate(self, epoch: int, position: int) -> tuple[int, int]:
        return divmod(epoch * self._size + position, len(self._source) or 1)

    def _draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        source = self._source
        first, start = self._locate(epoch, len(dealt) if isinstance(dealt, range) else 0)
        draws = source._draws(first, range(start))
        if not isinstance(dealt, range):
            epochs, positions = np.divmod(dealt + start, len(source) or 1)
            for later, slots in slots_by_value(epochs):
                before = source._draws(first + later, range(0))
                draws = draws + (source._draws(first + later, positions[slots]) - before)
        return draws

    def _possible_samples(self) -> Samples:
        return self._source._possible_samples() if self._size else iter(())

    def _mean(self, by_sample: Numbers) -> float:
        return self._source._mean(by_sample)


class AtEpoch(Order):
    """`source.at_epoch(epoch)`."""

    _same_every_epoch = _same_samples = True

    def __init__(self, source: Order, epoch: int) -> None:
        call = Call(Order.at_epoch, source, epoch)
        super().__init__(call, len(source), source._index_bound, source)
        self._source, self._epoch = source, epoch

    def _draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        before, now, after = (
            self._source._draws(self._epoch, each) for each in (range(0), dealt, range(len(self)))
        )
        draws: Numbers = (after - before) * float(epoch) + (now - before)
        return draws

    def _take(self, positions: Ints, epoch: int) -> Ints:
        return self._source._take(positions, self._epoch)

    def _possible_samples(self) -> Samples:
        return self._source._possible_samples() if self._source._same_samples else self._walk()
