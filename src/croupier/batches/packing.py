"""Packs of samples laid end to end, and pieces of samples too long for one."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks, exact, seeds
from croupier._base.arrays import ArrayLike, Codes, Ints, Numbers
from croupier._base.call import Call
from croupier._base.checks import MAX_HELD, MAX_SIZE
from croupier._base.grouping import run_offsets
from croupier._base.plan import Limit
from croupier._base.table import PACKED
from croupier.batches.batches import Batches
from croupier.batches.slack import Slots, loosened
from croupier.batches.sorting import (
    OVERSIZE,
    BudgetBatcher,
    Cells,
    check_batchable,
    check_columns,
    refined,
)
from croupier.orders.order import Order

_MOST_CAPACITIES = 8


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
    check_batchable(order)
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
    max_size = checks.optional_count("max_size", max_size, least=1)
    window = checks.optional_count("window", window, least=1)
    oversize = checks.choice("oversize", oversize, OVERSIZE)
    slack, keep_order = checks.number("slack", slack), checks.flag("keep_order", keep_order)
    if keep_order and (slack or window):
        raise ValueError(
            f"{f'slack is {slack}' if slack else f'window is {window}'}, but keep_order=True "
            "reorders nothing; give only one of the two"
        )
    call = Call(
        pack,
        *(order, lengths, capacity),
        max_size=max_size,
        window=window,
        oversize=oversize,
        slack=slack,
        keep_order=keep_order,
    )
    columns = lengths.reshape(-1, len(capacities))
    return _Packs(call, order, columns, capacities, max_size, window, oversize, slack, keep_order)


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


def _classify(columns: Numbers, capacities: Ints) -> tuple[Ints, Codes]:
    """The distinct rows, from the one that takes the greatest share of a limit, and the place of
    each sample's among them."""
    distinct, codes = arrays.encode(columns[:, 0])
    if len(capacities) == 1:
        return distinct[::-1, None].astype(np.int64), np.subtract(len(distinct) - 1, codes, codes)
    for column in columns.T[1:]:
        distinct, finer = arrays.encode(column)
        codes, count = refined(codes, finer, len(distinct))
    rows = np.empty((count, len(capacities)), np.int64)
    rows[codes] = columns
    falling = np.argsort((rows / capacities).max(axis=1), kind="stable")[::-1]
    places = np.empty(count, np.int32)
    places[falling] = np.arange(count)
    return rows[falling], places[codes]


class _Packs(BudgetBatcher):
    """The classes are the distinct lengths, or rows of them, from the longest."""

    _kind = PACKED

    def __init__(
        self,
        call: Call,
        order: Order,
        columns: Numbers,
        capacities: list[int],
        max_size: int | None,
        window: int | None,
        oversize: str,
        slack: float,
        keep_order: bool,
    ) -> None:
        self._columns, self._capacities = columns, np.array(capacities, np.int64)
        self._needs, codes = _classify(columns, self._capacities)
        is_oversize = np.asarray((columns > self._capacities).any(axis=1))
        if oversize == "skip":
            codes[is_oversize] = len(self._needs)
        super().__init__(call, order, codes, len(self._needs), window)
        self._max_size, self._slack, self._keeps_order = max_size, slack, keep_order
        if keep_order:
            self._same_length = order._same_every_epoch
        self._check_oversize(is_oversize, oversize)

    def _limit(self) -> Limit:
        tightest = int(np.argmax(self._columns.sum(axis=0, dtype=float) / self._capacities))
        return Limit(self._columns[:, tightest], int(self._capacities[tightest]))

    def _describe(self, sample: int) -> tuple[str, str]:
        column = int((self._columns[sample] > self._capacities).argmax())
        length, capacity = self._columns[sample, column], self._capacities[column]
        has_several = len(self._capacities) > 1
        place = f"{sample}, {column}" if has_several else sample
        return (
            f"lengths[{place}] is {length}, above the capacity of {capacity}",
            "raise the capacity" + ("" if has_several else ", cut the samples with cr.pieces"),
        )

    def _cut(self, items: Ints) -> tuple[Codes, Ints]:
        if self._keeps_order:
            return self._in_turn(self._codes_of(items))
        cells = self._cells(self._codes_of(items))
        if not len(cells.counts) or (len(self._capacities) == 1 and not self._slack):
            members, sizes = self._best_fit(cells)
            return members, exact.offsets_of(sizes)
        if self._slack:
            tightly = partial(self._tightly, cells)
            return _dealt(
                cells, *loosened(cells, *self._limits(cells.classes), self._slack, tightly)
            )
        slots, sizes = self._tightly(cells, cells.counts)
        return _dealt(cells, slots, exact.offsets_of(sizes))

    def _sequence(self, members: Codes, offsets: Ints) -> Ints:
        # Short samples run out as loose packs are made, so the order's sequence would show a trend.
        if self._slack or self._keeps_order:
            return np.arange(len(offsets) - 1, dtype=np.int64)
        return super()._sequence(members, offsets)

    def _limits(self, classes: Ints | slice) -> tuple[Ints, Ints]:
        """What these classes need, end to end, and the capacities. `max_size` is one more."""
        needs, capacities = self._needs[classes], self._capacities
        if self._max_size:
            needs = np.column_stack([needs, np.ones(len(needs), np.int64)])
            capacities = np.append(capacities, self._max_size)
        return needs.ravel(), capacities

    def _in_turn(self, codes: Codes) -> tuple[Codes, Ints]:
        is_kept = codes < self._classes
        sizes = _kernels.pack_in_turn(*self._limits(slice(None)), codes[is_kept])
        return np.arange(len(codes), dtype=np.int32)[is_kept], exact.offsets_of(sizes)

    def _best_fit(self, cells: Cells) -> tuple[Codes, Codes]:
        lengths, capacity = self._needs[cells.classes, 0], int(self._capacities[0])
        most = self._max_size or MAX_HELD
        return _kernels.pack(cells.positions, lengths, cells.counts, cells.windows, capacity, most)

    def _tightly(self, cells: Cells, counts: Ints) -> Slots:
        """The fewest packs that it can find for this many samples of each cell."""
        held = np.flatnonzero(counts).astype(np.int32)
        windows, classes, counts = cells.windows[held], cells.classes[held], counts[held]
        if len(self._capacities) == 1:
            return self._best_fit(Cells(held.repeat(counts), windows, classes, counts))
        slots, sizes = _kernels.pack_tightly(*self._limits(classes), counts, run_offsets(windows))
        return held[slots], sizes


def _dealt(cells: Cells, slots: Codes, offsets: Ints) -> tuple[Codes, Ints]:
    """Shuffles each window's packs, and gives each slot the next position of its cell."""
    key, count = seeds.key(tuple(cells.positions[:8].tolist()), "packs"), len(offsets) - 1
    turns = _kernels.permute(key, count, np.arange(count))
    turns = turns[np.argsort(cells.windows[slots[offsets[:-1]]][turns], kind="stable")]
    return _kernels.fill(slots, offsets, turns, cells.positions, cells.counts)
