"""One order read at other positions. Shuffles and slices are both of this kind."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from croupier._base import errors
from croupier._base.arrays import Ints, Numbers
from croupier._base.call import Call
from croupier._base.samples import Samples, first_beyond, in_chunks
from croupier.plans.order import FIXED, ChunkSource, OrderPlan, Rereading, within

_MOST_COMPARED = 10**6


class Rearranged(Rereading):
    """Reads every position of `inner` so many times in an epoch."""

    _by_epoch = False  # at other positions in each

    def __init__(self, call: Call, inner: OrderPlan, times: int = 1) -> None:
        facts: dict[str, Any] = {
            "same_samples": inner.facts.same_samples,
            "same_every_epoch": inner.facts.same_every_epoch and not self._by_epoch,
            "repeats": inner.facts.repeats or (times > 1 and inner.size > 0),
        }
        super().__init__(call, inner.size * times, inner, **facts)
        self._times = times

    @abstractmethod
    def _locate(self, positions: Ints, epoch: int) -> Ints:
        """The places in `inner` that these positions read."""

    @abstractmethod
    def _readers(self, place: int, epoch: int) -> Iterable[int]:
        """The inverse."""

    def take(self, positions: Ints, epoch: int) -> Ints:
        return self.inner.take(self._locate(positions, epoch), epoch)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        places = self.inner.find_all(sample, epoch)
        return within(positions, (at for place in places for at in self._readers(place, epoch)))

    def samples_at(self, positions: ChunkSource) -> Samples:
        if self._by_epoch:
            return super().samples_at(positions)
        return self.inner.samples_at(lambda: (self._locate(at, 0) for at in positions()))


class RepeatEach(Rearranged):
    """`order.repeat_each(times)`."""

    def _locate(self, positions: Ints, epoch: int) -> Ints:
        return positions // self._times

    def _readers(self, place: int, epoch: int) -> range:
        return range(place * self._times, (place + 1) * self._times)


class InterleavedOrder(Rearranged):
    """`order.interleave(runs)`."""

    def __init__(self, call: Call, inner: OrderPlan, runs: int) -> None:
        super().__init__(call, inner)
        self._runs = runs

    def _locate(self, positions: Ints, epoch: int) -> Ints:
        return interleaved(positions, self.size, self._runs)

    def _readers(self, place: int, epoch: int) -> list[int]:
        return [uninterleaved(place, self.size, self._runs)]


def interleaved(positions: Ints, size: int, runs: int) -> Ints:
    """Where each position reads when `size` items are cut into runs that take turns."""
    length, longer = divmod(size, runs)
    turn, run = positions // runs, positions % runs
    return run * length + np.minimum(run, longer) + turn


def uninterleaved(place: int, size: int, runs: int) -> int:
    length, longer = divmod(size, runs)
    run, turn = divmod(place, length + 1)
    if run >= longer:
        run, turn = divmod(place - longer, length)
    return turn * runs + run


class Picked(OrderPlan):
    """`order[positions]`."""

    inner: OrderPlan

    def __init__(self, call: Call, inner: OrderPlan, positions: OrderPlan) -> None:
        if positions.facts.bound > inner.size:
            for piece in positions.samples():
                _require_within(inner, piece)
        is_fixed = inner.facts.same_every_epoch
        flags = {flag: is_fixed and getattr(positions.facts, flag) for flag in FIXED}
        super().__init__(call, positions.size, inner, [positions], bound=inner.facts.bound, **flags)
        self._positions = positions

    def take(self, positions: Ints, epoch: int) -> Ints:
        chosen = self._positions.take(positions, epoch)
        _require_within(self.inner, chosen)  # a user's function can stray in any epoch
        return self.inner.take(chosen, epoch)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        places = self.inner.find_all(sample, epoch)
        return (at for place in places for at in self._positions.find(place, epoch, positions))

    def samples(self) -> Samples:
        return self.inner.samples_at(lambda: in_chunks(self._positions.samples()))

    def samples_at(self, positions: ChunkSource) -> Samples:
        return self.inner.samples_at(lambda: in_chunks(self._positions.samples_at(positions)))

    def mean(self, by_sample: Numbers) -> float:
        if self.inner.facts.same_every_epoch and not self._positions.facts.same_every_epoch:
            # The positions may know their mean, which is exact and spares a walk over every draw.
            top = min(self._positions.facts.bound, self.inner.size)
            if top <= max(len(by_sample), self.size):
                samples = self.inner.take_many(range(top), 0)
                return self._positions.mean(by_sample.take(samples, mode="clip"))
        return super().mean(by_sample)


class Slice(OrderPlan):
    """`order[a:b:c]`."""

    inner: OrderPlan

    def __init__(self, call: Call, inner: OrderPlan, ends: slice) -> None:
        if not inner.facts.same_every_epoch:
            raise ValueError(
                "this order changes with the epoch, so a slice of it would hold other samples in "
                "each, and a train/validation split would leak; split with cr.divide(keys, "
                "shares), before mixing or repeating. For other uses, order.at_epoch(0)[a:b] is a "
                "fixed part, and order[cr.indices(n)] the first n of each epoch"
            )
        chosen = range(inner.size)[ends]
        super().__init__(call, len(chosen), inner, **FIXED)
        self._start, self._step = chosen.start if chosen else 0, chosen.step if chosen[1:] else 1
        if inner.facts.repeats and chosen != range(len(chosen)) and self._may_leak(chosen):
            errors.refuse(
                "this order repeats samples, so a slice of it shares some with the rest, and a "
                "train/validation split would leak; split with cr.divide(keys, shares), before "
                "mixing or repeating. For other uses, pick positions with order[cr.subset(...)]"
            )

    def _may_leak(self, chosen: range) -> bool:
        if self.inner.size > _MOST_COMPARED:
            return len(chosen) < self.inner.size
        items, places = self.inner.items(0), np.array(chosen, np.int64)
        return bool(np.isin(items[places], np.delete(items, places)).any())

    def take(self, positions: Ints, epoch: int) -> Ints:
        return self.inner.take(self._start + positions * self._step, epoch)

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        steps = (divmod(at - self._start, self._step) for at in self.inner.find_all(sample, epoch))
        return within(positions, (at for at, rest in steps if not rest))

    def samples(self) -> Samples:
        if self._step == 1 and (run := self.inner.as_range()) is not None:
            return iter([run[self._start : self._start + self.size]])
        return self.walk()


def _require_within(source: OrderPlan, positions: range | Ints) -> None:
    if (first := first_beyond(source.size, positions)) is not None:
        raise ValueError(
            f"order[other]: other gives position {first}, but the order has {source.size:,} items; "
            "positions must be below that"
        )
