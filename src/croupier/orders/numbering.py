"""Orders that each count from 0 name the same samples, whatever datasets they were made for."""

from collections.abc import Iterable

from croupier._base import errors
from croupier._base.arrays import Ints
from croupier._base.call import Call
from croupier._base.plan import Plan
from croupier._base.samples import Samples
from croupier.plans.order import FIXED, OrderPlan, within


class Range(OrderPlan):
    """Consecutive indices. `counted` is the `id` of what `indices` took their number from, 0 if it
    was given the number, and None if they lie within something larger."""

    def __init__(self, call: Call, size: int, start: int, counted: int | None) -> None:
        super().__init__(call, size, bound=start + size, **FIXED)
        self._start, self.counted = start, counted if size and not start else None

    def take(self, positions: Ints, epoch: int) -> Ints:
        return positions + self._start

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        return within(positions, [sample - self._start])

    def as_range(self) -> range:
        return range(self._start, self.facts.bound)

    def samples(self) -> Samples:
        yield self.as_range()


def require_one_numbering(sources: Iterable[Plan]) -> None:
    """Refuses sources from two calls of `indices`, or two arrays, unless these look like one."""
    first: Range | None = None
    roots: dict[Plan, Plan] = {}
    entries: dict[int, None] = {}  # of the arrays that have one for each sample of a dataset
    for source in sources:
        root = source
        while root.inner:
            root = root.inner
        if root.call.name in ("balanced", "repeated", "weighted", "where") and root.length(0):
            if next(root.samples())[0] == 0:  # or else it may have been moved past the others
                entries[len(root.call.args[0])] = None
        elif isinstance(root, Range) and root.counted is not None:
            first = first or root
            is_other = first.counted and root.counted and first.counted != root.counted
            if is_other or root.size != first.size or roots.setdefault(source, root) is not root:
                _refuse(first.size, root.size)
    if len(entries) > 1:
        _refuse(*[*entries][:2])


def _refuse(first: int, second: int) -> None:
    errors.refuse(
        f"two sources, of {first:,} and {second:,} samples, both count from index 0, so a second "
        "dataset would never come; cr.parts(sizes) gives each dataset indices of its own, and "
        "part[order] moves an order there. For one dataset, make both from one order, as order[:n] "
        "is, or from arrays of its whole length"
    )
