"""Splitting an epoch's last batches, so that every rank gets a part and nothing repeats."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from croupier._base.arrays import Ints
from croupier._base.exact import offsets_of
from croupier._base.table import WHOLE, Table


class SplitEnd(NamedTuple):
    rows: Table  # one for each rank in each step
    items_in_first: int  # where there are two steps
    repeats: int  # the last rows, for ranks that no part was left for


def split_end(
    last: Table, least: Ints, ranks: int, first_items: Callable[[int], tuple[Table, Ints]]
) -> SplitEnd:
    """Makes one step of fewer items than `ranks`, or two steps of fewer than twice as many.

    No part has fewer than its batch's `least` samples, unless that batch has.
    """
    parts_before = offsets_of(_most_parts(last, least))
    cut = 0
    if len(last) > ranks:
        # Both steps need enough samples. The first gives up as few items as the second needs,
        # but never so many that it would need repeats itself.
        earliest = max(len(last) - ranks, int(np.searchsorted(parts_before, ranks)))
        latest = int(np.searchsorted(parts_before, parts_before[-1] - ranks, side="right")) - 1
        cut = min(max(earliest, latest), ranks)
    steps = [
        _split(last.take(rows), ranks, least[rows])
        for rows in np.split(np.arange(len(last)), [cut])
    ]
    if repeats := ranks - len(steps[-1]):
        steps.append(_least_parts(*first_items(repeats)))
    return SplitEnd(Table.join(steps), cut, repeats)


def _most_parts(table: Table, least: Ints) -> Ints:
    return np.where(table.kinds & WHOLE, 1, np.maximum(table.sizes // least, 1))


def _least_parts(table: Table, least: Ints) -> Table:
    """The smallest part of each row that may be dealt."""
    sizes = np.where(table.kinds & WHOLE, table.sizes, np.minimum(table.sizes, least))
    places = np.arange(len(table.samples)) - np.repeat(table.offsets[:-1], table.sizes)
    return Table(
        table.samples[places < np.repeat(sizes, table.sizes)], offsets_of(sizes), table.kinds
    )


def _split(table: Table, ranks: int, least: Ints) -> Table:
    """Up to `ranks` parts. The next goes to the row with the fewest, and of those the largest."""
    most, parts = _most_parts(table, least).tolist(), [1] * len(table)
    waiting = [(1, -size, row) for row, size in enumerate(most) if size > 1]
    heapq.heapify(waiting)
    for _ in range(min(ranks, sum(most)) - len(table)):
        _, priority, row = heapq.heappop(waiting)
        parts[row] += 1
        if parts[row] < most[row]:
            heapq.heappush(waiting, (parts[row], priority, row))
    sizes = [
        (size + count - 1 - part) // count
        for size, count in zip(table.sizes.tolist(), parts, strict=True)
        for part in range(count)
    ]
    kinds = np.repeat(table.kinds, np.array(parts, np.int64))
    return Table(table.samples, offsets_of(np.array(sizes, np.int64)), kinds)
