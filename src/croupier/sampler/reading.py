"""What a deal costs where samples are read a block at a time, judged by its next steps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from croupier._base.arrays import Ints
from croupier.sampler.deal import REPEAT, Deal

_MOST_STEPS, _MOST_SAMPLES = 2**15, 2**20  # that are looked at


class Reading(NamedTuple):
    reads: float = 0  # how many ranks read a block
    memory: int = 0  # the most that a rank has open
    used: float = 1  # the share of a block's rows that a rank which reads it draws


def reading(
    deal: Deal, first: int, starts: Ints, sizes: Ints, rows_of: Callable[[Ints], Ints] = np.asarray
) -> Reading:
    """From step `first` on, for the whole job. Blocks of size 0 and later passes do not count."""
    ranks, steps = deal.world_size, range(first, deal.steps)[:_MOST_STEPS]
    if not steps:
        return Reading()
    steps = steps[: _MOST_SAMPLES // len(deal.hands(steps[:1]).places) + 1]
    batches, turns, places, _ = deal.hands(steps)
    in_plan = np.argsort(places)[np.count_nonzero(places == REPEAT) :]
    samples, times = np.unique(batches.samples[in_plan], return_index=True)
    blocks = np.searchsorted(starts, rows_of(samples), side="right") - 1
    draws = np.lexsort((times, blocks))
    if not len(draws := draws[np.append(sizes, 0)[blocks[draws]] > 0]):
        return Reading()
    blocks, times = blocks[draws], times[draws]
    readers = np.repeat(turns % ranks, batches.sizes)[in_plan[times]]
    touched, reads = np.unique(blocks), np.unique(blocks * ranks + readers) // ranks
    memory, rows = _most_open(blocks, times, readers, sizes), np.diff(starts)
    if steps.stop < deal.steps and len(draws) < 2 * len(reads) and (np.diff(times) < 0).any():
        # A full shuffle of very many blocks comes back to each only after the steps looked at.
        density = min(sum(map(len, deal.plan.samples())) / starts[-1], 1)
        memory = int(sizes.sum()) if 16 * len(draws) < density * rows[touched].sum() else memory
    return Reading(len(reads) / len(touched), memory, len(draws) / rows[reads].sum())


def _most_open(blocks: Ints, times: Ints, readers: Ints, sizes: Ints) -> int:
    """Given the draws by block. A block stays open from one to the next, except over the longest
    gaps: as many as there are blocks, which at most doubles the reads."""
    goes_on, gaps = np.diff(blocks) == 0, np.diff(times)
    longest = np.sort(np.append(gaps[goes_on], 0))[::-1]
    limit = longest[min(len(np.unique(blocks)), (len(longest) - 1) // 2)]
    closes = np.append(~goes_on | (gaps > limit), True)
    stays = np.cumsum(closes) - closes
    opens = np.unique(stays * (readers.max() + 1) + readers, return_index=True)[1]
    moments = np.append(times[closes][stays[opens]] + 0.5, times[opens])
    changes = np.append(-sizes[blocks[opens]], sizes[blocks[opens]])
    # One running total serves all ranks in turn, since each ends at 0.
    return int(changes[np.lexsort((moments, np.tile(readers[opens], 2)))].cumsum().max())
