"""Packs of samples laid end to end, and pieces of samples too long for one."""

from typing import NamedTuple

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike, Codes, Ints, Numbers
from croupier._base.call import Call
from croupier._base.checks import MAX_HELD
from croupier._base.grouping import run_offsets
from croupier._base.plan import Limit
from croupier._base.table import PACKED
from croupier.batches.batches import Batches
from croupier.batches.sorting import OVERSIZE, BudgetBatcher, check_batchable
from croupier.orders.order import Order


def pack(
    order: Order,
    lengths: ArrayLike,
    capacity: int,
    *,
    max_size: int | None = None,
    window: int | None = None,
    oversize: str = "error",
) -> Batches:
    """Packs whose lengths sum to at most `capacity`, as few as best-fit decreasing makes.

    Examples:
        >>> sorted(cr.pack(cr.indices(4), [7, 4, 3, 6], capacity=10).tolist())
        [[0, 2], [3, 1]]

    Args:
        order: The samples. Shuffle it for new pack-mates in each epoch.
        lengths: Each sample's length, by index, as whole numbers.
        capacity: The limit for a pack.
        max_size: The most samples in a pack.
        window: Packs each run of this many positions by itself, which keeps a curriculum.
        oversize: What a sample above the capacity gets: an `"error"`, a `"skip"` with a warning,
            or a pack `"alone"`. `pieces` cuts it instead.
    """
    check_batchable(order)
    lengths = arrays.counts("lengths", lengths)
    capacity = checks.count("capacity", capacity, least=1)
    max_size = checks.optional_count("max_size", max_size, least=1)
    window = checks.optional_count("window", window, least=1)
    oversize = checks.choice("oversize", oversize, OVERSIZE)
    call = Call(pack, order, lengths, capacity, max_size=max_size, window=window, oversize=oversize)
    return _Packs(call, order, lengths, capacity, max_size or MAX_HELD, window, oversize)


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


class _Packs(BudgetBatcher):
    """The classes are the distinct lengths, from the longest."""

    _kind = PACKED

    def __init__(
        self,
        call: Call,
        order: Order,
        lengths: Numbers,
        capacity: int,
        max_size: int,
        window: int | None,
        oversize: str,
    ) -> None:
        distinct, codes = arrays.encode(lengths)
        np.subtract(len(distinct) - 1, codes, out=codes)  # the longest go first
        super().__init__(call, order, codes, len(distinct))
        self._class_lengths = distinct[::-1].astype(np.int64)
        self._by_sample, self._capacity, self._max_size = lengths, capacity, max_size
        self._window = window if window and window < len(order) else None
        self._same_length = order._same_every_epoch if self._window else order._same_samples
        self._check_oversize(lengths > np.int64(capacity), oversize)

    def _limit(self) -> Limit:
        return Limit(self._by_sample, self._capacity)

    def _describe(self, sample: int) -> tuple[str, str]:
        length = self._by_sample[sample]
        return (
            f"lengths[{sample}] is {length}, above the capacity of {self._capacity}",
            "raise the capacity, cut the samples with cr.pieces",
        )

    def _cut(self, items: Ints) -> tuple[Codes, Ints]:
        positions, counts = self._by_class(items)
        if self._oversize == "skip":
            is_oversize = self._class_lengths > self._capacity
            positions = positions[counts[is_oversize].sum() :]
            counts[is_oversize] = 0
        classes = np.flatnonzero(counts)
        counts, windows = counts[classes], np.zeros(len(classes), np.int64)
        if self._window:
            # Each class falls apart into one for each window that it occurs in.
            of_position = positions // np.int32(self._window)
            by_window = _kernels.group(of_position, len(items) // self._window + 1)[0]
            keys = of_position.astype(np.int64) * self._classes + np.repeat(classes, counts)
            keys = keys[by_window]
            positions, offsets = positions[by_window], run_offsets(keys)
            (windows, classes), counts = (
                np.divmod(keys[offsets[:-1]], self._classes),
                np.diff(offsets),
            )
        members, sizes = _kernels.pack(
            positions, self._class_lengths[classes], counts, windows, self._capacity, self._max_size
        )
        return members, exact.offsets_of(sizes)
