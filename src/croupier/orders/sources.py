"""The orders that all others start from, and their concatenation."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import cached_property
from typing import Any, overload

import numpy as np

from croupier._base import arrays, checks, exact, graph
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.call import Call, operation
from croupier._base.claims import Claimed
from croupier._base.grouping import slots_by_value
from croupier._base.samples import Samples
from croupier.orders.numbering import Range, require_one_numbering
from croupier.plans.order import FIXED, ChunkSource, Listed, OrderPlan, within
from croupier.public import Order, order_of, with_claims


@operation
def indices(size: int | Sized, *, start: int = 0) -> Order:
    """`start`, `start + 1`, and so on. `size` is an int, or anything with a `len`.

    Of a list it takes only the length; `subset` takes the indices in it.

    Examples:
        >>> cr.indices(3, start=5).to_numpy()
        array([5, 6, 7])
    """
    length = _size_of("size", size)
    start = checks.count("start", start, most=2**63 - 1 - length)
    counted = id(size) if checks.is_many(size) and not isinstance(size, range) else 0
    order = Order(Range(Call(indices, length, start=start), length, start, counted))
    return with_claims(order, size.claims()) if isinstance(size, Claimed) and not start else order


@operation
def subset(indices: ArrayLike) -> Order:
    """These indices, in this order."""
    chosen = arrays.counts("indices", indices)
    return Order(Listed(Call(subset, chosen), chosen))


@operation
def where(mask: ArrayLike) -> Order:
    """The places at which `mask` is true.

    Examples:
        >>> cr.where([True, False, True]).to_numpy()
        array([0, 2])
    """
    checked = arrays.mask("mask", mask)
    return Order(Listed(Call(where, checked), np.flatnonzero(checked)))


@overload
def parts(sizes: Mapping[str, int | Sized]) -> dict[str, Order]: ...  # type: ignore[overload-overlap]
@overload
def parts(sizes: Iterable[int | Sized]) -> list[Order]: ...
def parts(sizes: Any) -> Any:
    """One `indices` for each dataset of a concatenation, given their sizes or the datasets.

    Examples:
        >>> cr.parts([3, 2])
        [indices(3), indices(2, start=3)]
        >>> cr.parts({"web": 3, "books": 2})["books"]
        indices(2, start=3)
    """
    if isinstance(sizes, Mapping):
        names, labelled = checks.named("sizes", sizes)
        counted = [_size_of(label, each) for label, each in labelled.items()]
        return dict(zip(names, parts(counted), strict=True))
    entries = checks.listed("sizes", sizes)
    if not any(map(checks.is_many, entries)):
        entries = arrays.counts("sizes", sizes if checks.is_many(sizes) else entries).tolist()
    lengths = [_size_of(f"sizes[{place}]", entry) for place, entry in enumerate(entries)]
    checks.count("the sum of sizes", sum(lengths))
    starts = itertools.accumulate(lengths, initial=0)
    return [
        Order(Range(Call(indices, size, start=at), size, at, None))
        for size, at in zip(lengths, starts, strict=False)
    ]


@operation
def concat(orders: Iterable[Order]) -> Order:
    """One order after another, in each epoch."""
    listed = enumerate(checks.listed("orders", orders))
    sources = [order_of(f"orders[{at}]", each) for at, each in listed]
    require_one_numbering(sources)
    return Order(_Concat(sources))


def _size_of(name: str, size: object) -> int:
    if not checks.is_many(size):
        return checks.count(name, size)
    kinds = {kind.__name__ for kind in type(size).__mro__}
    if kinds & {"AnyPlan", "Sampler", "Tracked", "DataLoader"}:
        raise TypeError(
            f"{name} is a {type(size).__name__}, whose samples are not 0 to {len(size) - 1}; give "
            "the dataset, or use the plan itself, or to mean its length, write len(plan)"
        )
    if isinstance(size, Mapping) and not all(map(size.__contains__, range(len(size)))):
        raise TypeError(
            f"{name} is a dict with the keys {checks.show(list(size))}, which are no indices; give "
            "one dataset, or join several with cr.parts"
        )
    return len(size)


class _Concat(OrderPlan):
    """It reads through nested ones, which a loop that adds one part at a time makes."""

    def __init__(self, orders: list[OrderPlan]) -> None:
        self._parts = parts = [order for order in orders if order.size]
        size = checks.count("the orders' total length", sum(order.size for order in parts))
        flags = {flag: all(getattr(order.facts, flag) for order in parts) for flag in FIXED}
        super().__init__(Call(concat, [order.call for order in orders]), size, None, parts, **flags)

    @cached_property
    def _orders(self) -> list[OrderPlan]:
        root: OrderPlan = self
        return list(graph.leaves(root, _parts_of))

    @cached_property
    def _starts(self) -> Ints:
        return exact.offsets_of(np.array([order.size for order in self._orders], np.int64))

    def take(self, positions: Ints, epoch: int) -> Ints:
        owners = np.searchsorted(self._starts, positions, side="right") - 1
        result = np.empty_like(positions)
        for owner, slots in slots_by_value(owners):
            result[slots] = self._orders[owner].take(positions[slots] - self._starts[owner], epoch)
        return result

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        for order, start in zip(self._orders, self._starts.tolist(), strict=False):
            yield from within(positions, (start + at for at in order.find_all(sample, epoch)))

    def samples(self) -> Samples:
        for order in self._orders:
            yield from order.samples()

    def samples_at(self, positions: ChunkSource) -> Samples:
        for order, start in zip(self._orders, self._starts.tolist(), strict=False):

            def own(start: int = start, stop: int = start + order.size) -> Iterator[Ints]:
                return (at[(start <= at) & (at < stop)] - start for at in positions())

            yield from order.samples_at(own)

    def mean(self, by_sample: Numbers) -> float:
        means: dict[int, float] = {}  # as nested, since their rounding decides a mix's order
        root: OrderPlan = self
        for order in graph.bottom_up(root, lambda order: _parts_of(order) or ()):
            if parts := _parts_of(order):
                sizes = np.array([part.size for part in parts], np.int64)
                mean = exact.mean(np.array([means[id(part)] for part in parts]), sizes)
            else:
                mean = order.mean(by_sample)
            means[id(order)] = mean
        return mean


def _parts_of(order: OrderPlan) -> list[OrderPlan] | None:
    return order._parts if isinstance(order, _Concat) else None
