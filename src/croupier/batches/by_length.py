"""Padded batches under a budget."""

from collections.abc import Sequence

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Codes, Ints, Numbers
from croupier._base.call import Call
from croupier._base.checks import MAX_HELD
from croupier._base.plan import Limit
from croupier._base.table import PADDED
from croupier.batches.batches import Batches
from croupier.batches.sorting import OVERSIZE, BudgetBatcher, check_batchable
from croupier.orders.order import Order, in_chunks

_MAX_BUDGET = 2**53 - 1  # whole numbers up to here are exact as floats


def batch_by_length(
    order: Order,
    lengths: ArrayLike,
    budget: float | Sequence[float],
    *,
    max_size: int | None = None,
    tolerance: float = 0.02,
    oversize: str = "error",
) -> Batches:
    """Batches of similar lengths, whose size times their longest length is within `budget`.

    Examples:
        >>> cr.batch_by_length(cr.indices(6), [2, 2, 2, 6, 3, 3], budget=6).tolist()
        [[0, 1, 2], [3], [4, 5]]

    Args:
        order: The samples. Shuffle it for new batch-mates in each epoch.
        lengths: Any cost of each sample, by index; or a row of several for each sample.
        budget: The limit for a batch; or one for each column of `lengths`.
        max_size: The most samples in a batch.
        tolerance: Lengths within this fraction of each other may count as equal. More gives more
            variety and more padding; 0 gives the fewest batches possible.
        oversize: What a sample above the budget gets: an `"error"`, a `"skip"` with a warning,
            or a batch `"alone"`.
    """
    check_batchable(order)
    if checks.is_many(budget):
        given = arrays.amounts("budget", budget).tolist()
        budgets = [_check_budget(f"budget[{place}]", each) for place, each in enumerate(given)]
        lengths = arrays.amounts("lengths", lengths, ndim=2)
        if not budgets or (len(lengths) and lengths.shape[1] != len(budgets)):
            raise ValueError(
                f"lengths has shape {lengths.shape}, but budget has {len(budgets)} entries; give "
                "a row for each sample and a budget for each column, as np.column_stack makes"
            )
        budget, columns = budgets, lengths.reshape(-1, len(budgets))
    else:
        budget = _check_budget("budget", budget)
        lengths = arrays.amounts("lengths", lengths)
        budgets, columns = [budget], lengths[:, None]
    max_size = checks.optional_count("max_size", max_size, least=1)
    tolerance = checks.number("tolerance", tolerance)
    oversize = checks.choice("oversize", oversize, OVERSIZE)
    call = Call(
        batch_by_length,
        *(order, lengths, budget),
        max_size=max_size,
        tolerance=tolerance,
        oversize=oversize,
    )
    return _ByLength(call, order, columns, budgets, max_size or MAX_HELD, tolerance, oversize)


def _check_budget(name: str, budget: object) -> float:
    return checks.positive(name, budget, most=_MAX_BUDGET)


def _classify(lengths: Numbers, tolerance: float) -> tuple[Codes, int]:
    """Numbers classes of lengths, none wider than `tolerance`, from the shortest."""
    if lengths.dtype.kind != "f":
        distinct, codes = arrays.encode(lengths)
        of_length, classes = _classify(distinct.astype(np.float64), tolerance)
        for chunk in arrays.chunks(len(codes)):
            codes[chunk] = of_length.take(codes[chunk])
        return codes, classes
    # A float's bits are a logarithm, linear within each octave, that all platforms agree on.
    one, widest = np.array([1, 1 + tolerance], np.float64).view(np.int64)
    cells = np.ascontiguousarray(lengths).view(np.int64) // max(widest - one, 1)
    distinct, codes = arrays.encode(cells)
    return codes, len(distinct)


class _ByLength(BudgetBatcher):
    """The classes are lengths that count as equal, and the last is the oversize samples."""

    _kind = PADDED

    def __init__(
        self,
        call: Call,
        order: Order,
        columns: Numbers,
        budgets: list[float],
        max_size: int,
        tolerance: float,
        oversize: str,
    ) -> None:
        self._columns, self._budgets = columns, np.array(budgets, np.float64)
        self._max_size = min(max_size, MAX_HELD)
        # With several columns, the one that is nearest its budget decides a batch's size.
        keys = [(columns / self._budgets).max(axis=1)] if len(budgets) > 1 else []
        first, *others = [*keys, *columns.T]
        codes, classes = _classify(first, tolerance)
        for key in others:
            finer, count = _classify(key, tolerance)
            distinct, codes = arrays.encode(codes.astype(np.int64) * count + finer)
            classes = len(distinct)
        is_oversize = np.asarray((columns > self._budgets).any(axis=1))
        codes[is_oversize] = classes
        super().__init__(call, order, codes, classes + 1)
        self._check_oversize(is_oversize, oversize)

    def _limit(self) -> Limit:
        tightest = int(np.argmax(self._columns.sum(axis=0, dtype=float) / self._budgets))
        return Limit(self._columns[:, tightest], float(self._budgets[tightest]))

    def _describe(self, sample: int) -> tuple[str, str]:
        column = int((self._columns[sample] > self._budgets).argmax())
        place = f"{sample}, {column}" if len(self._budgets) > 1 else sample
        length, budget = self._columns[sample, column], self._budgets[column]
        return (
            f"lengths[{place}] is {length}, above the budget of {budget:.15g}",
            "raise the budget",
        )

    def _cut(self, items: Ints) -> tuple[Codes, Ints]:
        positions, counts = self._by_class(items)
        if self._oversize == "skip":
            counts[-1] = 0
        return positions, _kernels.cut(counts, self._size_limits(items))

    def _size_limits(self, items: Ints) -> Ints:
        """How many of its longest sample in this epoch each class fits in a batch."""
        limits = np.full(self._classes, float(self._max_size))
        for column, budget in zip(self._columns.T, self._budgets, strict=True):
            longest = np.zeros(self._classes, column.dtype)
            # Where these are this epoch's samples too, they are quicker to read.
            pieces = self._order._possible_samples() if self._same_length else iter([items])
            for samples in in_chunks(pieces):
                np.maximum.at(longest, self._codes[samples], column[samples])
            # floor_divide is exact, where a rounded quotient could break the budget.
            with np.errstate(all="ignore"):
                limits = np.fmin(limits, np.floor_divide(budget, longest.astype(np.float64)))
        return limits.clip(min=1).astype(np.int64)
