"""One whole epoch of a job, as its ranks get it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from croupier._base.arrays import Ints, Numbers
from croupier._base.exact import offsets_of
from croupier._base.plan import Plan
from croupier._base.table import PADDED, Table
from croupier.batches.sorting import Sorted
from croupier.orders.order import Order
from croupier.reporting.origins import lineage
from croupier.sampler.sampler import Sampler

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
        plan, self.world_size = sampler.plan, sampler.world_size
        _require_walkable(plan, epoch)
        deal = sampler._deal(epoch)
        rows, edges = deal.all_rows(), deal.step_edges()
        self.steps = deal.steps
        self.samples = rows.samples[: rows.offsets[deal.real_rows]]  # without the repeats
        self.repeated = len(rows.samples) - len(self.samples)
        undealt = np.arange(deal.real_rows, plan._length(epoch))
        self.dropped = len(plan._table(undealt, epoch).samples)
        if isinstance(plan, Order):
            self.batches, self.turns = _hands(rows.samples, edges, self.world_size)
        else:
            self.batches, self.turns = rows, _turns(edges, self.world_size)

    def loads(self, lengths: Numbers) -> Loads:
        batches = self.batches
        each, starts = lengths[batches.samples], batches.offsets[:-1]
        real = np.add.reduceat(each, starts, dtype=np.float64)
        longest = np.maximum.reduceat(each, starts).astype(np.float64)
        return Loads(
            real, longest, np.where(batches.kinds == PADDED, longest * batches.sizes, real)
        )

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


def _turns(edges: Ints, ranks: int) -> Ints:
    """The turn of each row of the steps between these edges, counting from the first of them."""
    firsts = np.arange(len(edges) - 1) * ranks
    turns: Ints = np.repeat(firsts, np.diff(edges)) + np.arange(edges[-1] - edges[0]) % ranks
    return turns


def _hands(samples: Ints, edges: Ints, ranks: int) -> tuple[Table, Ints]:
    """The padded batch that each turn makes of an order's samples."""
    full = max(len(edges) - 3, 0)  # only the last two steps can be smaller
    size = edges[1] // ranks if full else 0
    bulk, rest = np.split(samples, [edges[full]])
    last = _turns(edges[full:], ranks)
    sizes = np.concatenate([np.full(full * ranks, size), np.bincount(last)])
    members = np.empty_like(samples)
    members[: len(bulk)].reshape(full, ranks, size).swapaxes(1, 2)[:] = bulk.reshape(
        full, size, ranks
    )
    members[len(bulk) :] = rest[np.argsort(last, kind="stable")]
    return Table(members, offsets_of(sizes), PADDED), np.arange(len(sizes))


def _require_walkable(plan: Plan, epoch: int) -> None:
    for link in lineage(plan):
        if isinstance(link, Sorted):  # or else counting the batches would plan them all
            _require_few(len(link._order))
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
