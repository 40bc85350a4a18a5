"""Orders that read another's epochs differently: end to end, or always the same one."""

import math
from collections.abc import Iterable

import numpy as np

from croupier._base.arrays import Ints, Numbers
from croupier._base.call import Call
from croupier._base.grouping import slots_by_value
from croupier._base.samples import Samples
from croupier._base.stream import Stream, epochs_of
from croupier.plans.order import FIXED, OrderPlan, Rereading


class Cycle(Rereading):
    """`order.cycle(size)`."""

    def __init__(self, call: Call, inner: OrderPlan, size: int) -> None:
        if size and not inner.size:
            raise ValueError(f"size is {size}, but an empty order has nothing to cycle through")
        super().__init__(call, size, inner)
        if not size or size % inner.size == 0:
            self.facts = inner.facts
        repeats = inner.facts.repeats or size > inner.size
        self.facts = self.facts._replace(repeats=repeats, epochs=epochs_of(inner, size))

    def take(self, positions: Ints, epoch: int) -> Ints:
        first_epoch, start = self._locate(epoch, 0)
        return self.inner.stream(positions + start, first_epoch)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        return Stream(self.inner).find(sample, positions, epoch * self.size)

    def _locate(self, epoch: int, position: int) -> tuple[int, int]:
        return divmod(epoch * self.size + position, self.inner.size or 1)

    def draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        source = self.inner
        first, start = self._locate(epoch, len(dealt) if isinstance(dealt, range) else 0)
        draws = source.draws(first, range(start))
        if not isinstance(dealt, range):
            epochs, positions = np.divmod(dealt + start, source.size or 1)
            for later, slots in slots_by_value(epochs):
                before = source.draws(first + later, range(0))
                draws = draws + (source.draws(first + later, positions[slots]) - before)
        return draws


class AtEpoch(OrderPlan):
    """`order.at_epoch(epoch)`."""

    inner: OrderPlan

    def __init__(self, call: Call, inner: OrderPlan, epoch: int) -> None:
        super().__init__(call, inner.size, inner, epochs=math.inf, **FIXED)
        self._epoch = epoch

    def draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        before, now, after = (
            self.inner.draws(self._epoch, each) for each in (range(0), dealt, range(self.size))
        )
        draws: Numbers = (after - before) * float(epoch) + (now - before)
        return draws

    def take(self, positions: Ints, epoch: int) -> Ints:
        return self.inner.take(positions, self._epoch)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        return self.inner.find(sample, self._epoch, positions)

    def samples(self) -> Samples:
        return self.inner.samples() if self.inner.facts.same_samples else self.walk()
