"""What the plans that batch an order share.

Each gives every sample a class at construction. In an epoch it sorts the order's positions by
class, cuts them into rows, and puts the rows back in the order's sequence. An epoch's batches
depend on that epoch's items alone, so a later phase of a mix cannot change an earlier one.
"""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks, exact
from croupier._base.arrays import Codes, Ints
from croupier._base.call import Call
from croupier._base.grouping import run_offsets
from croupier._base.samples import require_entries
from croupier._base.table import PLAIN, Table
from croupier.batches.by_lane import in_turns, windows_of
from croupier.plans.batches import BatchPlan, CachedBatches
from croupier.plans.order import OrderPlan
from croupier.public import Order, batches_of, order_of

OVERSIZE = ("error", "skip", "alone")


def batchable(order: Order) -> OrderPlan:
    source = order_of("order", order)
    checks.holdable("order", source.size)
    return source


class Batcher(CachedBatches):
    """Batches each epoch of an order. Its function takes the order first."""

    inner: OrderPlan

    def over(self, inner: OrderPlan) -> BatchPlan:
        return batches_of("plan", self.call.again(Order(inner)))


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


class ClassBatcher(Batcher):
    """Batches an order by each sample's class. A subclass supplies `_cut`."""

    _kind = PLAIN
    _looked_up: str  # the argument that `codes` stands for

    def __init__(
        self, call: Call, order: OrderPlan, codes: Codes, classes: int, **facts: Any
    ) -> None:
        """A sample whose code is `classes` is left out. The call has the option `window`."""
        window = call.option("window")
        self._window = window if window and window < order.size else None
        self._lanes, is_fixed = () if window else order.facts.lanes, order.facts.same_every_epoch
        self._has_windows = bool(self._window or self._lanes)
        facts.setdefault("same_length", is_fixed if self._has_windows else order.facts.same_samples)
        super().__init__(call, order, same_every_epoch=is_fixed, **facts)
        # An epoch reads the codes at random, so the fewer bytes they take, the more are in cache.
        self._codes = arrays.shared(codes.astype(np.min_scalar_type(classes)))
        self._classes = classes

    @abstractmethod
    def _cut(self, items: Ints) -> tuple[Codes, Ints]:
        """Rows of positions in `items`, as their members and offsets."""

    def _plan(self, epoch: int) -> Table:
        items = self.inner.items(epoch)
        require_entries(self._looked_up, len(self._codes), items)
        members, offsets = self._cut(items)
        rows = (in_sequence if self._lanes else self._sequence)(members, offsets)
        rows = in_turns(self._lanes, rows) if self._lanes else rows
        return Table(*_kernels.gather(items, offsets, rows, members), self._kind)

    def _sequence(self, members: Codes, offsets: Ints) -> Ints:
        return in_sequence(members, offsets)

    def _codes_of(self, items: Ints) -> Codes:
        return _kernels.look_up(self._codes, items)

    def _cells(self, items: Ints) -> Cells:
        positions, counts = _kernels.group(codes := self._codes_of(items), self._classes + 1)
        positions = positions[: len(codes) - counts[-1]]
        if not self._has_windows:
            classes = np.flatnonzero(counts[:-1])
            return Cells(positions, np.zeros_like(classes), classes, counts[classes])
        if self._window:
            windows = positions // np.int32(self._window)
        else:
            least, is_kept = self.facts.min_size, codes < self._classes
            windows = windows_of(self._lanes, items, is_kept, least)[positions]
        by_window, sizes = _kernels.group(windows, int(windows.max(initial=0)) + 1)
        positions = positions[by_window]
        del by_window, windows
        is_edge = np.zeros(len(positions) + 1, bool)
        is_edge[run_offsets(codes[positions])] = is_edge[exact.offsets_of(sizes)] = True
        offsets = np.flatnonzero(is_edge)
        owners = np.searchsorted(np.cumsum(sizes), offsets[:-1], side="right")
        classes = codes[positions[offsets[:-1]]].astype(np.int64)
        return Cells(positions, owners, classes, np.diff(offsets))
