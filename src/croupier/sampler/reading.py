"""What a deal costs where samples are read a block at a time."""

from typing import NamedTuple

import numpy as np

from croupier._base.arrays import Ints
from croupier.sampler.deal import REPEAT, Deal

_MOST_STEPS, _MOST_SAMPLES = 2**15, 2**20  # that are looked at


class Reading(NamedTuple):
    reads: float  # how many ranks read a block
    memory: int  # the most that a rank has open


def reading(deal: Deal, first: int, starts: Ints, sizes: Ints) -> Reading:
    """From step `first` on, for the whole job. Blocks of size 0 and later passes do not count.

    A block stays open from one draw to the next, except over the longest gaps: as many as there
    are blocks, which at most doubles the reads.
    """
    ranks, steps = deal.world_size, range(first, deal.steps)[:_MOST_STEPS]
    if not steps:
        return Reading(0, 0)
    most = _MOST_SAMPLES // len(deal.hands(steps[:1]).places) + 1
    rows, turns, places, _ = deal.hands(steps[:most])
    slots = np.argsort(places)[np.count_nonzero(places == REPEAT) :]
    samples, times = np.unique(rows.samples[slots], return_index=True)
    blocks = np.searchsorted(starts, samples, side="right") - 1
    draws = np.lexsort((times, blocks))
    if not len(draws := draws[np.append(sizes, 0)[blocks[draws]] > 0]):
        return Reading(0, 0)
    blocks, times = blocks[draws], times[draws]
    readers = np.repeat(turns % ranks, rows.sizes)[slots[times]]
    goes_on, gaps = np.diff(blocks) == 0, np.diff(times)
    count, longest = len(np.unique(blocks)), np.sort(np.append(gaps[goes_on], 0))[::-1]
    is_last = np.append(~goes_on | (gaps > longest[min(count, (len(longest) - 1) // 2)]), True)
    stays = np.cumsum(is_last) - is_last
    opens = np.unique(stays * ranks + readers, return_index=True)[1]
    moments = np.append(times[is_last][stays[opens]] + 0.5, times[opens])
    changes = np.append(-sizes[blocks[opens]], sizes[blocks[opens]])
    held = changes[np.lexsort((moments, np.tile(readers[opens], 2)))].cumsum()
    return Reading(len(np.unique(blocks * ranks + readers)) / count, int(held.max()))
