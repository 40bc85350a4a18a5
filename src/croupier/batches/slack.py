"""Spending spare packs on new pack-mates.

The tightest packing goes by length alone, so it joins the same samples in every epoch unless many
are equally long. A loose pack is a run of the order instead, topped up with later samples. Where
that takes too many packs, only the first are kept, and the samples left are packed tightly.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from croupier import _kernels
from croupier._base import exact
from croupier._base.arrays import Codes, Ints
from croupier._base.grouping import run_offsets
from croupier.batches.sorting import Cells

Slots: TypeAlias = tuple[Codes, Codes]  # the cell of each member of each pack; the packs' sizes
_STEPS = 32  # in which the share of loose packs is sought


def loosened(
    cells: Cells, needs: Ints, capacities: Ints, slack: float, tightly: Callable[[Ints], Slots]
) -> tuple[Codes, Ints]:
    """The slots and offsets of `slack` more packs than `tightly` makes of the cells' counts."""
    wanted = _wanted(_by_window(cells, tightly(cells.counts)), slack, len(cells.positions))
    edges, count = run_offsets(cells.windows), int(wanted.sum())
    slots, sizes = _kernels.pack_loosely(needs, capacities, _sequence(cells), edges, wanted)
    if len(sizes) > count:
        slots, sizes = _at_most(count, cells, (slots, sizes), tightly)
    return slots, _split(exact.offsets_of(sizes), count)


def _by_window(cells: Cells, packs: Slots) -> Ints:
    """Where the packs of each window start, and where the last end."""
    slots, sizes = packs
    return run_offsets(cells.windows[slots[exact.offsets_of(sizes)[:-1]]])


def _wanted(edges: Ints, slack: float, most: int) -> Ints:
    """The packs that each window may have. All of them together round up only once."""
    share = Fraction(str(slack))  # as it was written: the float 0.07 times 100 is above 7
    extra = -(-edges.astype(object) * share.numerator // share.denominator)
    ends: Ints = np.minimum(edges + extra, most).astype(np.int64)
    return np.diff(ends)


def _sequence(cells: Cells) -> Codes:
    """The cell at each position that is not skipped, window by window."""
    sequence: Codes = np.full(int(cells.positions.max()) + 1, -1, np.int32)
    sequence[cells.positions] = np.arange(len(cells.counts), dtype=np.int32).repeat(cells.counts)
    if len(sequence) > len(cells.positions):
        sequence = sequence[sequence >= 0]
    if cells.windows[-1]:  # those of lanes take turns
        sequence = sequence[np.argsort(cells.windows[sequence], kind="stable")]
    return sequence


def _at_most(count: int, cells: Cells, loose: Slots, tightly: Callable[[Ints], Slots]) -> Slots:
    """Bisects on the share of each window's loose packs to keep. With none, the count holds."""
    (slots, sizes), edges = loose, _by_window(cells, loose)
    packs = np.diff(edges)
    steps = (np.arange(len(sizes)) - edges[:-1].repeat(packs)) * _STEPS // packs.repeat(packs)
    best, low, high = None, 0, _STEPS
    while high - low > 1:
        middle = (low + high) // 2
        kept = slots[np.repeat(steps < middle, sizes)], sizes[steps < middle]
        rest = tightly(cells.counts - np.bincount(kept[0], minlength=len(cells.counts)))
        if len(kept[1]) + len(rest[1]) <= count:
            best, low = (np.append(kept[0], rest[0]), np.append(kept[1], rest[1])), middle
        else:
            high = middle
    return best or tightly(cells.counts)


def _split(offsets: Ints, count: int) -> Ints:
    """Makes `count` rows of fewer, by cuts at evenly spaced places between two mates."""
    if not (cuts := count - (len(offsets) - 1)):
        return offsets
    between = offsets - np.arange(len(offsets))  # how many such places lie before each row
    chosen = (2 * np.arange(cuts, dtype=np.int64) + 1) * between[-1] // (2 * cuts)
    after = np.searchsorted(between, chosen, side="right")
    return np.insert(offsets, after, chosen + after)
