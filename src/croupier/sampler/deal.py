"""The one interface that says which samples go to which step, rank and micro-batch."""

from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from croupier._base.arrays import Ints
from croupier._base.table import Table
from croupier.changes.timeline import Timeline

REMAINDERS = ("spread", "pad", "drop", "uneven")
REPEAT = -1
Stretch = tuple[Timeline, int, int]  # a plan, an epoch, and the position to start from


class Hands(NamedTuple):
    """All that a deal gives to all ranks. A rank's rows come in the order that it yields them."""

    rows: Table  # what a model sees at once: a batch, a pack or a micro-batch
    turns: Ints  # for each row, `step * world_size + rank`
    places: Ints  # for each of `rows.samples`, a number that rises along the plan, or REPEAT
    dropped: int  # the samples that no rank gets


class Deal:
    """An epoch from position `start` on, dealt to all ranks.

    Dealing again from the position after any step gives the same remaining steps.
    It is no ABC, since samplers pickled by 0.1 make one, which `pickles` then replaces.
    """

    steps: int  # of the job

    def __init__(self, stretch: Stretch, world_size: int, min_size: int | None) -> None:
        self.plan, self.epoch, self.start = stretch
        self.world_size, self.length = world_size, self.plan.length(self.epoch)
        self._min_size = min_size

    @abstractmethod
    def steps_of(self, rank: int) -> int: ...

    @abstractmethod
    def position_after(self, steps: int, rank: int) -> int: ...

    @abstractmethod
    def step(self, step: int, rank: int) -> Any:
        """What the rank's sampler yields."""

    @abstractmethod
    def walk(self, rank: int, first: int = 0) -> Iterator[Any]:
        """A rank's steps from `first` on, quicker than one by one."""

    @abstractmethod
    def hands(self, steps: range | None = None) -> Hands:
        """Of these steps, or of all. `turns` and `places` count from the first."""

    @abstractmethod
    def positions(self, step: int, rank: int) -> Sequence[int]:
        """Those of the items that the rank's step is cut from: one for each entry, or for all."""

    @abstractmethod
    def copies(self, step: int, rank: int) -> list[list[int]]:
        """`batches`, but for each sample how often its index comes before it in its item."""

    def prepare(self) -> None:
        """Has the plan make what it holds for the first steps."""
        stop = min(self.start + min(self.plan.facts.read_ahead, 256), self.length)
        self.plan.table(np.arange(self.start, stop, dtype=np.int64), self.epoch)

    def places_of(self, sample: int) -> Iterator[tuple[int, int]]:
        """The step and the rank of each of its appearances, in order."""
        found = self.plan.find(sample, self.epoch, range(self.start, self.length))
        ends = partial(self.position_after, rank=0)
        steps = {bisect_right(range(self.steps), at, key=ends) - 1 for at in found}
        for step in sorted({*steps, self.steps - 1} - {-1}):  # the last may repeat any sample
            for rank in (rank for rank in range(self.world_size) if step < self.steps_of(rank)):
                count = sum(batch.count(sample) for batch in self.batches(step, rank))
                yield from [(step, rank)] * count

    def batches(self, step: int, rank: int) -> list[list[int]]:
        """`step`, as a list of batches whatever its depth."""
        if not isinstance(own := self.step(step, rank), list):
            return [[own]]
        return own if isinstance(own[0], list) else [own]

    def _least_at(self, position: int) -> int:
        """The fewest samples that a rank may get of the item there."""
        return self._min_size or self.plan.in_force_at(self.epoch, position).facts.min_size

    def _lanes_at(self, step: int) -> tuple[Any, ...]:
        return self.plan.in_force_at(self.epoch, self.position_after(step, 0)).facts.lanes

    def step_at(self, position: int) -> int | None:
        """The number of steps that end at this position, if any do."""
        steps = bisect_left(range(self.steps), position, key=lambda k: self.position_after(k, 0))
        return steps if self.position_after(steps, 0) == position else None


def copies_in(items: Table) -> Ints:
    """For each sample, how many equal ones lie before it in its row."""
    slots, copies = np.argsort(items.samples, kind="stable"), np.empty_like(items.samples)
    rows, counts = np.searchsorted(items.offsets, slots, side="right"), np.arange(len(slots))
    is_first = np.append(True, np.diff(items.samples[slots]) | np.diff(rows)) != 0
    copies[slots] = counts - np.maximum.accumulate(counts * is_first)
    return copies


def blocks(steps: range, most: int) -> Iterator[range]:
    """Cuts the steps into blocks that grow up to `most`, so that the first comes at once."""
    first, size = steps.start, 1
    while first < steps.stop:
        yield range(first, min(first + size, steps.stop))
        first, size = first + size, max(min(8 * size, most), 1)
