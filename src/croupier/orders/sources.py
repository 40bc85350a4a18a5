"""The orders that all others start from, and their concatenation."""

import itertools
from collections.abc import Iterable, Iterator, Sized

import numpy as np

from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.call import Call
from croupier._base.grouping import slots_by_value
from croupier._base.plan import Reach
from croupier.orders.order import Order, Walk, check_orders


def indices(size: int | Sized, *, start: int = 0) -> Order:
    """`start`, `start + 1`, and so on. `size` is an int, or anything with a `len`.

    Examples:
        >>> cr.indices(3, start=5).to_numpy()
        array([5, 6, 7])
    """
    length = _size_of("size", size)
    return _Range(length, checks.count("start", start, most=2**63 - 1 - length))


def subset(indices: ArrayLike) -> Order:
    """These indices, in this order."""
    chosen = arrays.counts("indices", indices)
    return _Listed(Call(subset, chosen), chosen)


def where(mask: ArrayLike) -> Order:
    """The places at which `mask` is true.

    Examples:
        >>> cr.where([True, False, True]).to_numpy()
        array([0, 2])
    """
    checked = arrays.mask("mask", mask)
    return _Listed(Call(where, checked), np.flatnonzero(checked))


def parts(sizes: Iterable[int | Sized]) -> list[Order]:
    """One `indices` for each dataset of a concatenation, given their sizes or the datasets.

    Examples:
        >>> cr.parts([3, 2])
        [indices(3), indices(2, start=3)]
    """
    entries = checks.listed("sizes", sizes)
    if not any(map(checks.is_many, entries)):
        entries = arrays.counts("sizes", sizes if checks.is_many(sizes) else entries).tolist()
    lengths = [_size_of(f"sizes[{place}]", entry) for place, entry in enumerate(entries)]
    checks.count("the sum of sizes", sum(lengths))
    starts = itertools.accumulate(lengths, initial=0)
    return [_Range(length, start) for length, start in zip(lengths, starts, strict=False)]


def concat(orders: Iterable[Order]) -> Order:
    """One order after another, in each epoch."""
    return _Concat(check_orders(orders))


def _size_of(name: str, size: object) -> int:
    return checks.count(name, len(size) if checks.is_many(size) else size)


class _Range(Order):
    _fixed = _steady = True

    def __init__(self, size: int, start: int) -> None:
        self._call = Call(indices, size, start=start)
        self._size, self._start, self._limit = size, start, start + size

    def _take(self, positions: Ints, epoch: int) -> Ints:
        return positions + self._start

    def _reach(self) -> Reach:
        yield range(self._start, self._limit)


class _Listed(Order):
    _fixed = _steady = True

    def __init__(self, call: Call, values: Numbers) -> None:
        self._call, self._values = call, values
        self._size, self._limit = len(values), int(values.max(initial=0)) + 1

    def _take(self, positions: Ints, epoch: int) -> Ints:
        return self._values[positions].astype(np.int64, copy=False)


class _Concat(Order):
    def __init__(self, orders: list[Order]) -> None:
        self._call = Call(concat, orders)
        self._orders = [order for order in orders if len(order)]
        self._size = checks.count("the orders' total length", sum(map(len, orders)))
        self._starts = exact.offsets_of(np.array([len(order) for order in self._orders], np.int64))
        self._limit = max((order._limit for order in self._orders), default=0)
        self._fixed = all(order._fixed for order in self._orders)
        self._steady = all(order._steady for order in self._orders)

    def _take(self, positions: Ints, epoch: int) -> Ints:
        owners = np.searchsorted(self._starts, positions, side="right") - 1
        result = np.empty_like(positions)
        for owner, slots in slots_by_value(owners):
            result[slots] = self._orders[owner]._take(positions[slots] - self._starts[owner], epoch)
        return result

    def _reach(self) -> Reach:
        for order in self._orders:
            yield from order._reach()

    def _reach_at(self, positions: Walk) -> Reach:
        for order, start in zip(self._orders, self._starts.tolist(), strict=False):

            def own(start: int = start, stop: int = start + len(order)) -> Iterator[Ints]:
                return (at[(start <= at) & (at < stop)] - start for at in positions())

            yield from order._reach_at(own)

    def _mean(self, by_sample: Numbers) -> float:
        means = [order._mean(by_sample) for order in self._orders]
        return exact.mean(np.array(means), np.diff(self._starts))
