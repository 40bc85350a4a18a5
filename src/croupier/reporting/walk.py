"""One whole epoch of a job, as its ranks get it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from croupier._base.arrays import Numbers
from croupier._base.plan import Plan, parts_of
from croupier._base.table import PACKED
from croupier.batches.sorting import ClassBatcher
from croupier.sampler.deal import REPEAT
from croupier.sampler.sampler import Sampler, progress_of

MOST_SAMPLES = 10**8  # a report holds about 60 bytes for each
_PROBE = 256  # items, from whose size that of the others is guessed


class Loads(NamedTuple):
    """Each batch's sum of lengths, its longest, and its cost with padding."""

    real: NDArray[np.float64]
    longest: NDArray[np.float64]
    cost: NDArray[np.float64]


class Walk:
    """Every batch of an epoch. Each belongs to a turn: `step * world_size + rank`."""

    def __init__(self, sampler: Sampler, epoch: int) -> None:
        _require_walkable(sampler.plan, epoch)
        deal = progress_of(sampler).whole(epoch)
        self.steps, self.world_size = deal.steps, deal.world_size
        self.batches, self.turns, places, self.dropped = deal.hands()
        self.repeated = int(np.count_nonzero(places == REPEAT))
        dealt = self.batches.samples
        self.samples = dealt[places != REPEAT] if self.repeated else dealt

    def loads(self, lengths: Numbers) -> Loads:
        batches = self.batches
        each, starts = lengths[batches.samples], batches.offsets[:-1]
        real = np.add.reduceat(each, starts, dtype=np.float64)
        longest = np.maximum.reduceat(each, starts).astype(np.float64)
        cost = np.where(batches.kinds & PACKED, real, longest * batches.sizes)
        return Loads(real, longest, cost)

    def by_turn(self, by_batch: Numbers, join: np.ufunc = np.add) -> NDArray[np.float64]:
        """A row for each step and a column for each rank."""
        joined = np.zeros(self.steps * self.world_size)
        join.at(joined, self.turns, by_batch.astype(np.float64, copy=False))
        return joined.reshape(self.steps, self.world_size)

    def places_of(self, sample: int) -> list[tuple[int, int]]:
        """The step and the rank of each of its appearances, in order."""
        slots = np.flatnonzero(self.batches.samples == sample)
        turns = self.turns[np.searchsorted(self.batches.offsets, slots, side="right") - 1]
        return [divmod(turn, self.world_size) for turn in sorted(turns.tolist())]


def _require_walkable(plan: Plan, epoch: int) -> None:
    for part in parts_of(plan):
        if isinstance(part, ClassBatcher):  # or else counting the batches would plan them all
            _require_few(len(part._order))
    items = plan._length(epoch)
    _require_few(items)
    probe = plan._table(np.arange(min(items, _PROBE)), epoch)
    _require_few(items * len(probe.samples) // max(len(probe), 1))


def _require_few(samples: int) -> None:
    if samples > MOST_SAMPLES:
        raise ValueError(
            f"an epoch of about {samples:,} samples or more is too long to walk, the limit being "
            f"{MOST_SAMPLES:,}; report on a shorter one, such as order.cycle(10_000_000) gives"
        )
