"""The few padded lengths that waste the least."""

import math

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike, Ints
from croupier._base.grouping import run_offsets


def bucket_edges(lengths: ArrayLike, count: int, *, multiple: int = 1) -> Ints:
    """The padded lengths that waste the least, ascending. Of equally good ones, the lowest.

    Examples:
        >>> lengths = [3, 4, 4, 9, 15, 16]
        >>> edges = cr.bucket_edges(lengths, 2)
        >>> edges, edges[np.searchsorted(edges, lengths)]
        (array([ 4, 16]), array([ 4,  4,  4, 16, 16, 16]))

    Args:
        lengths: Each sample's length. Their number times the longest may be up to 2**60.
        count: The most edges. There are fewer only where fewer pad as little.
        multiple: Each edge is a multiple of this whole number.
    """
    lengths = arrays.amounts("lengths", lengths)
    count = checks.count("count", count, least=1)
    multiple = checks.count("multiple", multiple, least=1)
    if not len(lengths):
        return np.empty(0, np.int64)
    longest = -(-math.ceil(lengths.max().item()) // multiple) * multiple
    if len(lengths) * longest > 2**60:
        raise ValueError(
            f"{len(lengths):,} lengths padded to {longest:,} exceed 2**60 in all; "
            "give lengths and multiple in a larger unit"
        )
    whole = np.ceil(lengths).astype(np.int64) if lengths.dtype.kind == "f" else lengths
    distinct, codes = arrays.encode(whole)
    padded = -(-distinct.astype(np.int64) // multiple) * multiple
    starts, below = run_offsets(padded), exact.offsets_of(np.bincount(codes))
    candidates = padded[starts[:-1]]
    if 1 < count < len(candidates):
        return _best(candidates, below[starts], count)
    return candidates[-count:]


def _best(lengths: Ints, below: Ints, count: int) -> Ints:
    """Walks back from the longest length, each time to the lowest edge that keeps the optimum."""
    price, costs, most_edges, highest = _price_of(lengths, below, count)
    lowest = _kernels.price_edges(lengths, below, price, False)[2]
    edges, end = np.empty(count, np.int64), len(lengths)
    for left in reversed(range(count)):
        edges[left] = lengths[end - 1]
        starts = np.arange(lowest[end], highest[end] + 1)
        is_best = costs[starts] + (below[end] - below[starts]) * edges[left] + price == costs[end]
        end = int(starts[is_best & (most_edges[starts] >= left)][0])
    return edges


def _price_of(lengths: Ints, below: Ints, count: int) -> tuple[int, Ints, Ints, Ints]:
    """A price for an edge at which `count` of them are best, and what the kernel finds there.

    Each further edge saves no more than the one before, so there is such a price. The first guesses
    take the waste to fall as 1 / edges. Then the mean saving between too few edges and too many
    closes in for certain, in a few passes whatever `count` is.
    """
    few, many = 1, len(lengths)
    padded = {few: int(lengths[-1] * below[-1]), many: int(lengths @ np.diff(below))}
    price, found, guesses = padded[few] - padded[many], 1, 3
    while True:
        mean_saving = -((padded[many] - padded[few]) // (many - few))
        price = min(price * found**2 // count**2, padded[1]) if guesses > 0 else mean_saving
        costs, edges, before = _kernels.price_edges(lengths, below, price, True)
        found, guesses = int(edges[-1]), guesses - 1
        if found == count or (found >= many and price == mean_saving):
            return price, costs, edges, before
        if few < found < many:
            padded[found] = int(costs[-1]) - found * price
            few, many = (found, many) if found < count else (few, found)
