"""What the plans that batch an order share.

Each gives every sample a class at construction. In an epoch it sorts the order's positions by
class, cuts them into rows, and puts the rows back in the order's sequence. An epoch's batches
depend on that epoch's items alone, so a later phase of a mix cannot change an earlier one.
"""

from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from croupier import _kernels
from croupier._base import arrays, checks
from croupier._base.arrays import Codes, Ints
from croupier._base.call import Call
from croupier._base.errors import warn
from croupier._base.plan import Samples, drawn, require_entries
from croupier._base.table import PLAIN, Table
from croupier.batches.batches import CachedBatches
from croupier.orders.order import Order, check_order, in_chunks

OVERSIZE = ("error", "skip", "alone")


def check_batchable(order: Order) -> None:
    check_order("order", order)
    checks.holdable("order", len(order))


def in_sequence(members: Codes | Ints, offsets: Ints) -> Ints:
    """Sorts rows of positions by one member each.

    The first member would bring the large rows forward, so a hash chooses: every position is then
    as likely to place a row early as late, and the rows show no trend.
    """
    starts = offsets[:-1]
    chosen = _kernels.hashes(0, members[starts]) % np.diff(offsets).view(np.uint64)
    return np.argsort(members[starts + chosen.view(np.int64)])


class ClassBatcher(CachedBatches):
    """Batches an order by each sample's class. A subclass supplies `_cut`."""

    _order: Order
    _kind = PLAIN
    _looked_up: str  # the argument that `codes` stands for

    def __init__(self, call: Call, order: Order, codes: Codes, classes: int) -> None:
        super().__init__(call, order)
        self._same_length, self._same_every_epoch = order._same_samples, order._same_every_epoch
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
        rows = in_sequence(members, offsets)
        return Table(*_kernels.gather(items, offsets, rows, members), self._kind)

    def _by_class(self, items: Ints) -> tuple[Codes, Ints]:
        """The positions, stably sorted by class, and each class's count."""
        codes = np.empty(len(items), np.int32)
        for chunk in arrays.chunks(len(items)):
            codes[chunk] = self._codes.take(items[chunk])
        return _kernels.group(codes, self._classes)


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

    def _by_class(self, items: Ints) -> tuple[Codes, Ints]:
        # Only a user's function can bring up a sample that construction did not see.
        if self._unforeseen is not None:
            for chunk in arrays.chunks(len(items)):
                found = items[chunk][self._unforeseen[items[chunk]]]
                if len(found) and len(new := np.setdiff1d(found, self._too_long)):
                    self._complain(new)
                    self._too_long = np.union1d(self._too_long, new)
        return super()._by_class(items)

    @property
    def skipped(self) -> list[int]:
        return self._too_long.tolist() if self._oversize == "skip" else []

    def _possible_samples(self) -> Samples:
        if self._oversize != "skip" or not len(self._too_long):
            return self._order._possible_samples()
        return (
            at[~np.isin(at, self._too_long)] for at in in_chunks(self._order._possible_samples())
        )
