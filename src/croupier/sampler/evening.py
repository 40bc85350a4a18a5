"""Evening out one step's costs over ranks and micro-batches, in whole numbers.

A sample's home is the number of its micro-batch, counted rank after rank.
"""

import bisect
import math
from typing import NamedTuple

import numpy as np

from croupier import _kernels
from croupier._base.arrays import Codes, Ints, Numbers
from croupier._base.checks import MAX_SIZE
from croupier._base.exact import offsets_of


class Limit(NamedTuple):
    """The samples' lengths, and the budget of a micro-batch in the same unit."""

    lengths: Numbers  # int64, unless they are padded
    budget: int

    @property
    def sizes(self) -> Ints:
        """How many samples a padded micro-batch can hold, if this one is its longest."""
        with np.errstate(all="ignore"):  # floor_divide is exact, unlike a rounded quotient
            sizes: Numbers = np.floor_divide(float(self.budget), self.lengths)
        return np.fmin(sizes, MAX_SIZE).astype(np.int64)


def whole(costs: Numbers) -> Ints:
    """Costs in the same proportions, of which the largest times their number is within 2**62."""
    largest = costs.max().item()
    if costs.dtype.kind == "f" or largest * len(costs) > MAX_SIZE:
        costs = np.ldexp(costs, 62 - len(costs).bit_length() - math.frexp(largest)[1])
    return costs.astype(np.int64, copy=False)


def cuts(costs: Ints, ranks: int, least: int) -> Ints:
    """The offsets of runs of `least` samples or more, which cost about the same. They differ in
    size only as far as that helps the costliest, so that ranks keep to their lanes."""
    sums, size = offsets_of(costs), len(costs)
    evenest = np.searchsorted(sums[1:] - costs / 2, sums[-1] * (np.arange(1, ranks) / ranks))
    most = np.diff(sums[[0, *evenest, size]]).max()
    firsts, lasts = np.searchsorted(sums, sums - most), np.searchsorted(sums, sums + most, "right")
    earliest, edges = [size], [0]
    for _ in range(ranks - 1):
        earliest.append(firsts[earliest[-1]])
    for rank in range(1, ranks + 1):
        edge = min(max(rank * size // ranks, earliest.pop()), lasts[edges[-1]] - 1)
        edges.append(min(max(edge, edges[-1] + least), size - (ranks - rank) * least))
    return np.array([*edges[:-1], size], np.int64)


def fewest(limit: Limit, padded: bool, ranks: int, least: int) -> int:
    """How many micro-batches each rank needs."""
    if padded:
        return -(-_count_runs(np.sort(limit.sizes)) // ranks)
    enough = -(-len(_best_fit(limit)[1]) // ranks)
    bound = max(-(-sum(limit.lengths.tolist()) // (limit.budget * ranks)), 1)
    return bound + bisect.bisect_left(
        range(bound, enough), True, key=lambda k: _spread(limit, k * ranks, least) is not None
    )


def even_out(
    costs: Ints, limit: Limit | None, padded: bool, ranks: int, each: int, least: int
) -> Codes:
    """The homes, with `each` micro-batches on a rank, and of those the costliest first."""
    parts = ranks * each
    if padded:
        homes = _pad_evenly(costs, limit, parts, least)
    elif limit:
        start = _spread(limit, parts, least)
        start = _filled(*_best_fit(limit), parts, least) if start is None else start
        homes = _kernels.even_within(costs, parts, least, *limit, start)
    else:
        homes = _in_equal_numbers(costs, ranks)
        if each > 1:
            members, sizes = _kernels.group(homes, ranks)
            homes[members] = _kernels.even_rows(costs[members], offsets_of(sizes), each)
    if each == 1:
        return homes

    loads = np.zeros(parts, np.int64)
    (np.maximum if padded else np.add).at(loads, homes, costs)
    if padded:
        loads *= np.bincount(homes)
    owners = _in_equal_numbers(whole(loads), ranks) if padded or limit else np.arange(parts) // each
    return np.argsort(np.lexsort((-loads, owners))).astype(np.int32)[homes]


def _in_equal_numbers(costs: Ints, parts: int) -> Codes:
    return _kernels.even_rows(costs, np.array([0, len(costs)], np.int64), parts)


def _homes(members: Ints | Codes, sizes: Ints | Codes) -> Codes:
    homes = np.empty(len(members), np.int32)
    homes[members] = np.repeat(np.arange(len(sizes)), sizes)
    return homes


def _pad_evenly(costs: Ints, limit: Limit | None, parts: int, least: int) -> Codes:
    """Runs of falling cost are the best there is, but a budget may need runs of falling length."""
    limits = limit.sizes if limit else np.full(len(costs), MAX_SIZE)
    order = np.lexsort((limits, -costs))
    if limit and _count_runs(limits[order]) > parts:
        order = np.lexsort((-costs, limits))
    return _homes(order, np.diff(_kernels.cut_evenly(costs[order], limits[order], parts, least)))


def _count_runs(limits: Ints) -> int:
    return len(_kernels.cut(np.ones_like(limits), limits)) - 1


def _spread(limit: Limit, parts: int, least: int) -> Codes | None:
    """Homes that even out the lengths, if that keeps the budget."""
    homes = _kernels.even(whole(limit.lengths), parts, least)
    filled = np.zeros(parts, np.int64)
    np.add.at(filled, homes, limit.lengths)
    return homes if filled.max() <= limit.budget else None


def _best_fit(limit: Limit) -> tuple[Codes, Codes]:
    """The members and sizes of tight packs. They are fewer than `_spread`'s if samples are long."""
    order = np.argsort(-limit.lengths, kind="stable").astype(np.int32)
    negated, counts = np.unique(-limit.lengths, return_counts=True)
    return _kernels.pack(order, -negated, counts, np.zeros_like(counts), limit.budget, MAX_SIZE)


def _filled(members: Codes, sizes: Codes, parts: int, least: int) -> Codes:
    """The packs as homes, where those below `least`, which any samples fit, get others' surplus."""
    homes = _homes(members, sizes)
    surplus = members[np.arange(len(members)) - offsets_of(sizes)[homes[members]] >= least]
    wanting = np.repeat(np.arange(parts), (least - np.bincount(homes, minlength=parts)).clip(min=0))
    homes[surplus[: len(wanting)]] = wanting
    return homes
