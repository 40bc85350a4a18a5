"""How `pack` plans an epoch: tightly, with slack, or in the order's sequence."""

from functools import partial

import numpy as np

from croupier import _kernels
from croupier._base import arrays, exact, seeds
from croupier._base.arrays import Codes, Ints, Numbers
from croupier._base.call import Call
from croupier._base.checks import MAX_HELD
from croupier._base.grouping import run_offsets
from croupier._base.table import PACKED
from croupier.batches.budgets import BudgetBatcher, refined
from croupier.batches.slack import Slots, loosened
from croupier.batches.sorting import Cells
from croupier.plans.order import OrderPlan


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


class Packs(BudgetBatcher):
    """The classes are the distinct lengths, or rows of them, from the longest."""

    _kind, _limit_name = PACKED, "capacity"

    def __init__(self, call: Call, order: OrderPlan, columns: Numbers, limits: list[int]) -> None:
        self._columns, self._budgets = columns, np.array(limits, np.int64)
        self._max_size, self._slack = call.option("max_size"), call.option("slack")
        self._keeps_order = call.option("keep_order")
        self._needs, codes = _classify(columns, self._budgets)
        is_oversize = np.asarray((columns > self._budgets).any(axis=1))
        if call.option("oversize") == "skip":
            codes[is_oversize] = len(self._needs)
        facts = {"same_length": order.facts.same_every_epoch} if self._keeps_order else {}
        super().__init__(call, order, codes, len(self._needs), limit=self._tightest(), **facts)
        self._lanes = () if self._keeps_order else self._lanes
        self._check_oversize(is_oversize)

    def _remedy(self) -> str:
        return super()._remedy() + ", cut the samples with cr.pieces" * (len(self._budgets) == 1)

    def _cut(self, items: Ints) -> tuple[Codes, Ints]:
        if self._keeps_order:
            return self._in_turn(self._codes_of(items))
        cells = self._cells(items)
        if not len(cells.counts) or (len(self._budgets) == 1 and not self._slack):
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
        needs, capacities = self._needs[classes], self._budgets
        if self._max_size:
            needs = np.column_stack([needs, np.ones(len(needs), np.int64)])
            capacities = np.append(capacities, self._max_size)
        return needs.ravel(), capacities

    def _in_turn(self, codes: Codes) -> tuple[Codes, Ints]:
        is_kept = codes < self._classes
        sizes = _kernels.pack_in_turn(*self._limits(slice(None)), codes[is_kept])
        return np.arange(len(codes), dtype=np.int32)[is_kept], exact.offsets_of(sizes)

    def _best_fit(self, cells: Cells) -> tuple[Codes, Codes]:
        lengths, capacity = self._needs[cells.classes, 0], int(self._budgets[0])
        most = self._max_size or MAX_HELD
        return _kernels.pack(cells.positions, lengths, cells.counts, cells.windows, capacity, most)

    def _tightly(self, cells: Cells, counts: Ints) -> Slots:
        """The fewest packs that it can find for this many samples of each cell."""
        held = np.flatnonzero(counts).astype(np.int32)
        windows, classes, counts = cells.windows[held], cells.classes[held], counts[held]
        if len(self._budgets) == 1:
            return self._best_fit(Cells(held.repeat(counts), windows, classes, counts))
        slots, sizes = _kernels.pack_tightly(*self._limits(classes), counts, run_offsets(windows))
        return held[slots], sizes


def _dealt(cells: Cells, slots: Codes, offsets: Ints) -> tuple[Codes, Ints]:
    """Shuffles each window's packs, and gives each slot the next position of its cell."""
    key, count = seeds.key(tuple(cells.positions[:8].tolist()), "packs"), len(offsets) - 1
    turns = _kernels.permute(key, count, np.arange(count))
    turns = turns[np.argsort(cells.windows[slots[offsets[:-1]]][turns], kind="stable")]
    return _kernels.fill(slots, offsets, turns, cells.positions, len(cells.counts))
