"""What the plans that batch an order share.

Each gives every sample a class at construction. In an epoch it sorts the order's positions by
class, cuts them into rows, and puts the rows back in the order's sequence. An epoch's batches
depend on that epoch's items alone, so a later phase of a mix cannot change an earlier one.
"""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from croupier import _kernels
from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike, Codes, Ints, Numbers
from croupier._base.call import Call
from croupier._base.errors import warn
from croupier._base.grouping import run_offsets
from croupier._base.plan import Samples, drawn, require_entries
from croupier._base.table import PLAIN, Table
from croupier.batches.batches import CachedBatches
from croupier.orders.order import Order, check_order, in_chunks

OVERSIZE = ("error", "skip", "alone")


def check_batchable(order: Order) -> None:
    check_order("order", order)
    checks.holdable("order", len(order))


def check_columns(lengths: ArrayLike, limit: str, count: int) -> Numbers:
    """A row of lengths for each sample, to go with the `count` entries of the argument `limit`."""
    columns = arrays.amounts("lengths", lengths, ndim=2)
    if not count or (len(columns) and columns.shape[1] != count):
        raise ValueError(
            f"lengths has shape {columns.shape}, but {limit} has {count} entries; give a row for "
            f"each sample and a {limit} for each column, as np.column_stack makes"
        )
    return columns


def refined(coarse: Codes, fine: Codes, count: int) -> tuple[Codes, int]:
    """Numbers the pairs of codes that occur, from the least. `fine` is below `count`."""
    distinct, codes = arrays.encode(coarse.astype(np.int64) * count + fine)
    return codes, len(distinct)


def in_sequence(members: Codes | Ints, offsets: Ints) -> Ints:
    """Sorts rows of positions by one member each.

    The first member would bring the large rows forward, so a hash chooses: every position is then
    as likely to place a row early as late, and the rows show no trend.
    """
    starts = offsets[:-1]
    chosen = _kernels.hashes(0, members[starts]) % np.diff(offsets).view(np.uint64)
    return np.argsort(members[starts + chosen.view(np.int64)])


class Cells(NamedTuple):
    """Positions, stably sorted by window and then by class. A cell is a class within a window."""

    positions: Codes
    windows: Ints
    classes: Ints
    counts: Ints


class ClassBatcher(CachedBatches):
    """Batches an order by each sample's class. A subclass supplies `_cut`."""

    _order: Order
    _kind = PLAIN
    _looked_up: str  # the argument that `codes` stands for

    def __init__(
        self, call: Call, order: Order, codes: Codes, classes: int, window: int | None
    ) -> None:
        """A sample whose code is `classes` is left out."""
        super().__init__(call, order)
        self._window = window if window and window < len(order) else None
        self._same_length = order._same_every_epoch if self._window else order._same_samples
        self._same_every_epoch = order._same_every_epoch
        # An epoch reads the codes at random, so the fewer bytes they take, the more are in cache.
        self._codes = arrays.shared(codes.astype(np.min_scalar_type(classes)))
        self._classes = classes

    @abstractmethod
    def _cut(self, items: Ints) -> tuple[Codes, Ints]:
        """Rows of positions in `items`, as their members and offsets."""

    def _plan(self, epoch: int) -> Table:
        items = self._order.to_numpy(epoch)
        require_entries(self._looked_up, len(self._codes), items)
        members, offsets = self._cut(items)
        rows = self._sequence(members, offsets)
        return Table(*_kernels.gather(items, offsets, rows, members), self._kind)

    def _sequence(self, members: Codes, offsets: Ints) -> Ints:
        return in_sequence(members, offsets)

    def _codes_of(self, items: Ints) -> Codes:
        codes = np.empty(len(items), np.int32)
        for chunk in arrays.chunks(len(items)):
            codes[chunk] = self._codes.take(items[chunk])
        return codes

    def _cells(self, codes: Codes) -> Cells:
        positions, counts = _kernels.group(codes, self._classes + 1)
        positions = positions[: len(codes) - counts[-1]]
        if not self._window:
            classes = np.flatnonzero(counts[:-1])
            return Cells(positions, np.zeros_like(classes), classes, counts[classes])
        window = np.int32(self._window)
        by_window, sizes = _kernels.group(positions // window, len(codes) // self._window + 1)
        positions = positions[by_window]
        del by_window
        is_edge = np.zeros(len(positions) + 1, bool)
        is_edge[run_offsets(codes[positions])] = is_edge[exact.offsets_of(sizes)] = True
        offsets = np.flatnonzero(is_edge)
        firsts = positions[offsets[:-1]].astype(np.int64)
        return Cells(positions, firsts // window, codes[firsts].astype(np.int64), np.diff(offsets))


class BudgetBatcher(ClassBatcher):
    """Batches under a limit that a sample can exceed by itself."""

    _looked_up = "lengths"

    def _check_oversize(self, is_oversize: NDArray[np.bool_], oversize: str) -> None:
        self._oversize = oversize
        self._too_long = np.flatnonzero(
            is_oversize & drawn(self._order, "lengths", len(self._codes))
        )
        has_more = np.count_nonzero(is_oversize) > len(self._too_long)
        self._unforeseen = arrays.shared(is_oversize) if has_more else None
        self._complain(self._too_long)

    @abstractmethod
    def _describe(self, sample: int) -> tuple[str, str]:
        """How a sample exceeds the limit, and what other remedy there is."""

    def _complain(self, samples: Ints) -> None:
        if not len(samples) or self._oversize == "alone":
            return
        cause, remedy = self._describe(int(samples[0]))
        others = f", as are {len(samples) - 1:,} more" if len(samples) > 1 else ""
        if self._oversize == "error":
            raise ValueError(f"{cause}{others}; {remedy}, or pass oversize='skip' or 'alone'")
        warn(f"{cause}{others}; skipping {len(samples):,}, which the plan's .skipped lists")

    def _codes_of(self, items: Ints) -> Codes:
        # Only a user's function can bring up a sample that construction did not see.
        if self._unforeseen is not None:
            for chunk in arrays.chunks(len(items)):
                found = items[chunk][self._unforeseen[items[chunk]]]
                if len(found) and len(new := np.setdiff1d(found, self._too_long)):
                    self._complain(new)
                    self._too_long = np.union1d(self._too_long, new)
        return super()._codes_of(items)

    @property
    def skipped(self) -> list[int]:
        return self._too_long.tolist() if self._oversize == "skip" else []

    def _possible_samples(self) -> Samples:
        if self._oversize != "skip" or not len(self._too_long):
            return self._order._possible_samples()
        return (
            at[~np.isin(at, self._too_long)] for at in in_chunks(self._order._possible_samples())
        )
