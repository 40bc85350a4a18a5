"""Plans whose items are indices."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from croupier._base import arrays, exact
from croupier._base.arrays import Ints, Numbers
from croupier._base.call import Call
from croupier._base.grouping import slots_by_value
from croupier._base.plan import Plan
from croupier._base.samples import Samples, as_array, in_chunks
from croupier._base.table import WHOLE, Part, Table

ChunkSource: TypeAlias = Callable[[], Iterator[Ints]]  # gives the same chunks at each call
FIXED: dict[str, Any] = {"same_samples": True, "same_every_epoch": True}


class OrderPlan(Plan):
    """Epochs of `size` indices. A subclass supplies `take`, and `samples` if they vary by epoch."""

    def __init__(
        self,
        call: Call,
        size: int,
        inner: OrderPlan | None = None,
        parts: Sequence[OrderPlan] = (),
        **facts: Any,
    ) -> None:
        self.size = size
        # Each source of a mix costs a call, which takes some hundred draws to pay for.
        leaves = sum(part._leaves for part in parts) + (inner._leaves if inner else 0)
        self._leaves: int = min(leaves or 1, 2**14)
        read_ahead = max(256 * self._leaves, arrays.CHUNK)
        super().__init__(call, inner, parts, same_length=True, read_ahead=read_ahead, **facts)

    @abstractmethod
    def take(self, positions: Ints, epoch: int) -> Ints:
        """The indices at these valid positions, which it leaves unchanged."""

    def length(self, epoch: int) -> int:
        return self.size

    def table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        offsets = np.arange(len(positions) + 1, dtype=np.int64)
        return Table(self.take_many(positions, epoch), offsets, WHOLE)

    def samples(self) -> Samples:
        return self.walk()

    def find_all(self, sample: int, epoch: int) -> Iterable[int]:
        return self.find(sample, epoch, range(self.size))

    def take_many(self, positions: range | Ints, epoch: int) -> Ints:
        """`take` in chunks, which keeps the intermediate arrays in the cache."""
        if len(positions) <= self.facts.read_ahead:  # a copy would slow a sampler's blocks
            return self.take(as_array(positions), epoch)
        result = np.empty(len(positions), np.int64)
        for chunk in arrays.chunks(len(positions), self.facts.read_ahead):
            result[chunk] = self.take(as_array(positions[chunk]), epoch)
        return result

    def items(self, epoch: int) -> Ints:
        return self.take_many(range(self.size), epoch)

    def stream(self, draws: Ints, first_epoch: int = 0) -> Ints:
        """`take` from the epochs laid end to end."""
        if not len(draws):
            return draws
        epoch = int(draws.min()) // self.size
        if int(draws.max()) < (epoch + 1) * self.size:
            return self.take(draws - epoch * self.size, first_epoch + epoch)
        epochs, positions = np.divmod(draws, self.size)
        if self.facts.same_every_epoch:
            return self.take(positions, 0)
        result = np.empty_like(draws)
        for epoch, slots in slots_by_value(epochs):
            result[slots] = self.take(positions[slots], first_epoch + epoch)
        return result

    def walk(self) -> Iterator[Ints]:
        """Epoch 0, in chunks."""
        return (self.take(chunk, 0) for chunk in in_chunks(iter([range(self.size)])))

    def as_range(self) -> range | None:
        """Its indices, if they count up one by one in every epoch."""
        return None

    def samples_at(self, positions: ChunkSource) -> Samples:
        """Those that can come at these positions."""
        if self.facts.same_every_epoch:
            yield from (self.take(chunk, 0) for chunk in positions())
        elif any(len(chunk) for chunk in positions()):
            yield from self.samples()

    def mean(self, by_sample: Numbers) -> float:
        """The mean value of a draw from this order, which is not empty."""
        return math.fsum(exact.total(by_sample[chunk]) for chunk in self.walk()) / self.size


class Rereading(OrderPlan):
    """Reads every item of `inner` equally often, in the long run."""

    inner: OrderPlan

    def samples(self) -> Samples:
        return self.inner.samples() if self.size else iter(())

    def mean(self, by_sample: Numbers) -> float:
        return self.inner.mean(by_sample)


class Listed(OrderPlan):
    """The indices of an array."""

    def __init__(self, call: Call, values: Numbers, **facts: Any) -> None:
        super().__init__(call, len(values), bound=int(values.max(initial=0)) + 1, **FIXED | facts)
        self._values, self._found = values, dict[int, list[int]]()

    def take(self, positions: Ints, epoch: int) -> Ints:
        return self._values[positions].astype(np.int64, copy=False)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        if sample not in self._found:  # it is asked again for each pass and change
            self._found = {sample: np.flatnonzero(self._values == sample).tolist()}
        return within(positions, self._found[sample])


def within(positions: range, found: Iterable[int]) -> list[int]:
    return [at for at in found if at in positions]
