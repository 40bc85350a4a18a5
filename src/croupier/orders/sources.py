"""The orders that all others start from, and their concatenation."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sized
from functools import cached_property

import numpy as np

from croupier._base import arrays, checks, exact, graph
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.call import Call
from croupier._base.errors import warn
from croupier._base.grouping import slots_by_value
from croupier._base.plan import Plan, Samples
from croupier.orders.order import ChunkSource, Order, check_orders


def indices(size: int | Sized, *, start: int = 0) -> Order:
    """`start`, `start + 1`, and so on. `size` is an int, or anything with a `len`.

    Of a list it takes only the length; `subset` takes the indices in it.

    Examples:
        >>> cr.indices(3, start=5).to_numpy()
        array([5, 6, 7])
    """
    length, datasets = _size_of("size", size), sys.modules.get("datasets")
    if isinstance(size, Plan):
        warn(
            f"indices(plan) is 0 to {length - 1}, and not the plan's own samples; use the plan "
            "itself, or write indices(len(plan))"
        )
    elif isinstance(size, getattr(datasets, "DatasetDict", ())):
        warn(
            f"indices(dataset_dict) counts its {length} splits, and not their rows; give it one "
            "split, or use cr.parts(dataset_dict.values())"
        )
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
    """Consecutive indices."""

    _same_every_epoch = _same_samples = True

    def __init__(self, size: int, start: int) -> None:
        super().__init__(Call(indices, size, start=start), size, start + size)
        self._start = start

    def _take(self, positions: Ints, epoch: int) -> Ints:
        return positions + self._start

    def _as_range(self) -> range:
        return range(self._start, self._index_bound)

    def _possible_samples(self) -> Samples:
        yield self._as_range()


class _Listed(Order):
    """The indices of an array."""

    _same_every_epoch = _same_samples = True

    def __init__(self, call: Call, values: Numbers) -> None:
        super().__init__(call, len(values), int(values.max(initial=0)) + 1)
        self._values = values

    def _take(self, positions: Ints, epoch: int) -> Ints:
        return self._values[positions].astype(np.int64, copy=False)


class _Concat(Order):
    """It reads through nested ones, which a loop that adds one part at a time makes."""

    def __init__(self, orders: list[Order]) -> None:
        self._parts = parts = [order for order in orders if len(order)]
        size = checks.count("the orders' total length", sum(map(len, parts)))
        bound = max((order._index_bound for order in parts), default=0)
        super().__init__(Call(concat, orders), size, bound)
        self._same_every_epoch = all(order._same_every_epoch for order in parts)
        self._same_samples = all(order._same_samples for order in parts)

    @cached_property
    def _orders(self) -> list[Order]:
        root: Order = self
        return list(graph.leaves(root, _parts_of))

    @cached_property
    def _starts(self) -> Ints:
        return exact.offsets_of(np.array([len(order) for order in self._orders], np.int64))

    def _take(self, positions: Ints, epoch: int) -> Ints:
        owners = np.searchsorted(self._starts, positions, side="right") - 1
        result = np.empty_like(positions)
        for owner, slots in slots_by_value(owners):
            result[slots] = self._orders[owner]._take(positions[slots] - self._starts[owner], epoch)
        return result

    def _possible_samples(self) -> Samples:
        for order in self._orders:
            yield from order._possible_samples()

    def _possible_at(self, positions: ChunkSource) -> Samples:
        for order, start in zip(self._orders, self._starts.tolist(), strict=False):

            def own(start: int = start, stop: int = start + len(order)) -> Iterator[Ints]:
                return (at[(start <= at) & (at < stop)] - start for at in positions())

            yield from order._possible_at(own)

    def _mean(self, by_sample: Numbers) -> float:
        means: dict[int, float] = {}  # as nested, since their rounding decides a mix's order
        root: Order = self
        for order in graph.bottom_up(root, lambda order: _parts_of(order) or ()):
            if parts := _parts_of(order):
                sizes = np.array([len(part) for part in parts], np.int64)
                mean = exact.mean(np.array([means[id(part)] for part in parts]), sizes)
            else:
                mean = order._mean(by_sample)
            means[id(order)] = mean
        return mean


def _parts_of(order: Order) -> list[Order] | None:
    return order._parts if isinstance(order, _Concat) else None
