"""Packs of samples laid end to end, and pieces of samples too long for one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike, Ints
from croupier._base.call import Call, operation
from croupier._base.checks import MAX_HELD, MAX_SIZE
from croupier.batches.budgets import check_columns
from croupier.batches.packs import Packs
from croupier.batches.sorting import OVERSIZE, batchable
from croupier.public import Batches, Order

_MOST_CAPACITIES = 8


@operation
def pack(
    order: Order,
    lengths: ArrayLike,
    capacity: int | Sequence[int],
    *,
    max_size: int | None = None,
    window: int | None = None,
    oversize: str = "error",
    slack: float = 0.0,
    keep_order: bool = False,
) -> Batches:
    """Packs whose lengths sum to at most `capacity`, as few as best-fit decreasing makes.

    Examples:
        >>> sorted(cr.pack(cr.indices(4), [7, 4, 3, 6], capacity=10).tolist())
        [[0, 2], [3, 1]]
        >>> cr.pack(cr.indices(4), [7, 4, 3, 6], capacity=10, keep_order=True).tolist()
        [[0], [1, 2], [3]]

    Args:
        order: The samples. Those of equal length take their places in this sequence.
        lengths: Each sample's length, by index, as whole numbers; or a row of several for each.
        capacity: The limit for a pack; or one for each of up to 8 columns of `lengths`. With
            several, there are no more packs than first-fit decreasing makes.
        max_size: The most samples in a pack.
        window: Packs each run of this many positions by itself, which keeps a curriculum.
        oversize: What a sample above the capacity gets: an `"error"`, a `"skip"` with a warning,
            or a pack `"alone"`. `pieces` cuts it instead.
        slack: This share more packs, which gives a shuffled order new pack-mates in each epoch.
            Try 0.01.
        keep_order: Closes a pack when the next sample does not fit, and reorders nothing.
    """
    source = batchable(order)
    if checks.is_many(capacity):
        capacity = capacities = _check_capacities(capacity)
        lengths = check_columns(lengths, "capacity", len(capacities))
        if lengths.dtype.kind == "f":
            is_bad = (lengths != np.floor(lengths)) | (lengths >= MAX_SIZE)
            arrays.refuse("lengths", lengths, is_bad, "whole numbers up to 2**62")
    else:
        lengths = arrays.counts("lengths", lengths)
        capacity = checks.count("capacity", capacity, least=1)
        capacities = [capacity]
    call = Call(
        pack,
        *(source.call, lengths, capacity),
        max_size=checks.optional_count("max_size", max_size, least=1),
        window=checks.optional_count("window", window, least=1),
        oversize=checks.choice("oversize", oversize, OVERSIZE),
        slack=checks.number("slack", slack),
        keep_order=checks.flag("keep_order", keep_order),
    )
    if keep_order and (slack or window):
        raise ValueError(
            f"{f'slack is {slack}' if slack else f'window is {window}'}, but keep_order=True "
            "reorders nothing; give only one of the two"
        )
    return Batches(Packs(call, source, lengths.reshape(-1, len(capacities)), capacities))


def _check_capacities(capacity: ArrayLike) -> list[int]:
    given = arrays.counts("capacity", capacity).tolist()
    if len(given) > _MOST_CAPACITIES:
        raise ValueError(
            f"capacity has {len(given):,} entries, but a pack takes at most {_MOST_CAPACITIES} "
            "limits; leave out the columns that never fill one"
        )
    return [checks.count(f"capacity[{place}]", each, least=1) for place, each in enumerate(given)]


class Pieces(NamedTuple):
    """Piece `i` is `sample[start[i]:stop[i]]` of sample number `index[i]`."""

    index: Ints  # type: ignore[assignment]  # hides tuple.index
    start: Ints
    stop: Ints


def pieces(lengths: ArrayLike, capacity: int) -> Pieces:
    """Cuts each sample into pieces of `capacity` and a rest, which can then be packed.

    It returns three arrays, `index`, `start` and `stop`. An empty sample is one empty piece.

    Examples:
        >>> index, start, stop = cr.pieces([7, 3], capacity=5)
        >>> index, stop - start
        (array([0, 0, 1]), array([5, 2, 3]))
    """
    whole = arrays.counts("lengths", lengths).astype(np.int64)
    capacity = checks.count("capacity", capacity, least=1)
    counts = np.maximum(-(-whole // capacity), 1)
    if (total := exact.total(counts)) > MAX_HELD:
        raise ValueError(
            f"capacity {capacity} cuts lengths into {total:,.0f} pieces, but at most 2**31 - 1 "
            "can be planned at once; raise it, or cut a part of the data at a time"
        )
    index = np.repeat(np.arange(len(whole), dtype=np.int64), counts)
    start = (np.arange(len(index)) - exact.offsets_of(counts)[index]) * capacity
    return Pieces(index, start, np.minimum(start + capacity, whole[index]))
