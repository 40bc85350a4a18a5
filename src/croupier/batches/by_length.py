"""Padded batches under a budget."""

from collections.abc import Sequence

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike, Codes, Ints, Numbers
from croupier._base.call import Call, operation
from croupier._base.checks import MAX_HELD
from croupier._base.grouping import run_offsets
from croupier._base.samples import drawn, in_chunks
from croupier._base.table import PADDED
from croupier.batches.budgets import BudgetBatcher, check_columns, refined
from croupier.batches.sorting import OVERSIZE, Cells, batchable
from croupier.plans.order import OrderPlan
from croupier.public import Batches, Order


@operation
def batch_by_length(
    order: Order,
    lengths: ArrayLike,
    budget: float | Sequence[float],
    *,
    max_size: int | None = None,
    tolerance: float = 0.02,
    oversize: str = "error",
    min_size: int = 1,
    window: int | None = None,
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
        min_size: The fewest samples in a batch, as batch norm needs. The budget must hold that
            many of the longest.
        window: Batches each run of this many positions by itself, which keeps a curriculum.
            Without it, an order in lanes is batched within the blocks that each lane has open.
    """
    source = batchable(order)
    if checks.is_many(budget):
        given = arrays.amounts("budget", budget).tolist()
        budgets = [checks.budget(f"budget[{place}]", each) for place, each in enumerate(given)]
        lengths = check_columns(lengths, "budget", len(budgets))
        budget, columns = budgets, lengths.reshape(-1, len(budgets))
    else:
        budget = checks.budget("budget", budget)
        lengths = arrays.amounts("lengths", lengths)
        budgets, columns = [budget], lengths[:, None]
    call = Call(
        batch_by_length,
        *(source.call, lengths, budget),
        max_size=checks.optional_count("max_size", max_size, least=1),
        tolerance=checks.number("tolerance", tolerance),
        oversize=checks.choice("oversize", oversize, OVERSIZE),
        min_size=checks.count("min_size", min_size, least=1, most=MAX_HELD),
        window=checks.optional_count("window", window, least=1),
    )
    if max_size and min_size > max_size:
        raise ValueError(f"min_size is {min_size}, but max_size is {max_size}; lower min_size")
    return Batches(_ByLength(call, source, columns, np.array(budgets, np.float64)))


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

    _kind, _limit_name = PADDED, "budget"

    def __init__(self, call: Call, order: OrderPlan, columns: Numbers, budgets: Numbers) -> None:
        self._columns, self._budgets = columns, budgets
        self._least, tolerance = call.option("min_size"), call.option("tolerance")
        self._most = min(call.option("max_size") or MAX_HELD, MAX_HELD)
        # With several columns, the one that is nearest its budget decides a batch's size.
        keys = [(columns / self._budgets).max(axis=1)] if len(budgets) > 1 else []
        first, *others = [*keys, *columns.T]
        codes, classes = _classify(first, tolerance)
        for key in others:
            codes, classes = refined(codes, *_classify(key, tolerance))
        is_oversize = np.asarray((columns > self._budgets).any(axis=1))
        codes[is_oversize] = classes + (call.option("oversize") == "skip")
        super().__init__(
            call, order, codes, classes + 1, limit=self._tightest(), min_size=self._least
        )
        self._check_oversize(is_oversize)
        if self._least > 1:
            self._require_room(np.flatnonzero(drawn(self.samples(), "lengths", len(codes))))

    def _require_room(self, samples: Ints) -> None:
        """The budget must hold `min_size` of each."""
        longest = samples[self._columns[samples].argmax(axis=0)] if len(samples) else samples
        for column, sample in enumerate(longest.tolist()):
            length = self._columns[sample, column].item()
            if length and self._budgets[column].item() // length < self._least:
                cause = self._above(sample, column, f"so a batch of min_size={self._least} is ")
                raise ValueError(
                    f"{cause}; raise the budget, lower min_size, or leave such samples out of the "
                    "order with cr.where"
                )

    def _cut(self, items: Ints) -> tuple[Codes, Ints]:
        cells = self._cells(items)
        limits = self._size_limits(items, cells)
        if (limits < self._least).any():  # a user's function has brought up a longer sample
            self._require_room(items[cells.positions])
        offsets = _kernels.cut(cells.counts, limits, cells.windows)
        if self._least > 1:
            offsets = self._filled(cells, offsets)
        return cells.positions, offsets

    def _size_limits(self, items: Ints, cells: Cells) -> Ints:
        """How many of its longest sample each cell fits in a batch."""
        limits = np.full(len(cells.counts), float(self._most))
        for column, budget in zip(self._columns.T, self._budgets, strict=True):
            longest = self._longest(column, items, cells).astype(np.float64)
            # floor_divide is exact, where a rounded quotient could break the budget.
            with np.errstate(all="ignore"):
                limits = np.fmin(limits, np.floor_divide(budget, longest))
        return limits.clip(min=1).astype(np.int64)

    def _longest(self, column: Numbers, items: Ints, cells: Cells) -> Numbers:
        if self._has_windows:
            starts = exact.offsets_of(cells.counts)[:-1]
            return np.maximum.reduceat(column[items][cells.positions], starts)
        longest = np.zeros(self._classes + 1, column.dtype)
        # Where these are this epoch's samples too, they are quicker to read.
        pieces = self.inner.samples() if self.facts.same_length else iter([items])
        for samples in in_chunks(pieces):
            np.maximum.at(longest, self._codes[samples], column[samples])
        return longest[cells.classes]

    def _filled(self, cells: Cells, offsets: Ints) -> Ints:
        """Only a window's last batch can be short. It takes samples from the one before, which may
        have to do the same. Any `min_size` samples are within the budget."""
        owners = np.searchsorted(np.cumsum(cells.counts), offsets[:-1], side="right")
        edges = run_offsets(cells.windows[owners])
        batches, samples = np.diff(edges), np.diff(offsets[edges])
        if (is_short := samples < batches * self._least).any():
            first = int(is_short.argmax())
            count, start = samples[first], cells.positions[offsets[edges[first]]]
            where = "a lane's window" if self._lanes else "an epoch"
            remedy = "allow larger batches" if batches[first] > 1 else "add samples"
            if self._window:
                where = f"the window from position {start - start % self._window:,}"
                remedy = "choose another window"
            raise ValueError(
                f"min_size is {self._least}, but {where} cannot fill its batches: they need "
                f"{batches[first] * self._least:,} samples, and it has {count:,}; lower min_size, "
                f"or {remedy}. If this is what .then left of an epoch, move its `at`"
            )
        ends = edges[1:].repeat(batches)
        latest = offsets[ends] - (ends - np.arange(len(ends))) * self._least
        return np.append(np.minimum(offsets[:-1], latest), offsets[-1])
