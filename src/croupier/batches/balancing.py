"""Reordering batches so that no rank waits for another."""

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Numbers
from croupier._base.call import Call, operation
from croupier._base.samples import drawn, require_entries
from croupier._base.table import Table
from croupier.batches.sorting import in_sequence
from croupier.plans.batches import BatchPlan, CachedBatches, whole
from croupier.public import Batches, batches_of


@operation
def balance(
    batches: Batches, costs: ArrayLike, *, group: int, window: int | None = None
) -> Batches:
    """The same batches, reordered so that those in each run of `group` cost about the same.

    Examples:
        >>> singles = cr.batch_by_group(cr.indices(4), [0, 0, 0, 0], batch_size=1)
        >>> cr.balance(singles, costs=[1, 9, 1, 9], group=2).tolist()
        [[1], [3], [0], [2]]

    Args:
        batches: The plan to reorder. The runs follow its order, so they stay as random as it is.
        costs: Each sample's cost, by index. A padded batch costs its size times its largest cost,
            and any other the sum.
        group: A constant of the run, such as the most batches that one step will ever take. The
            live world size would change the plan, and so prevent a resume on another.
        window: Keeps each batch within its aligned window of this many runs.
    """
    source = batches_of("batches", batches)
    costs = arrays.amounts("costs", costs)
    drawn(source.samples(), "costs", len(costs))
    group = checks.count("group", group, least=1)
    window = checks.optional_count("window", window, least=1)
    if not isinstance(source, CachedBatches):
        checks.holdable("batches", len(batches))
    call = Call(balance, source.call, costs, group=group, window=window)
    return Batches(_Balanced(call, source, costs))


class _Balanced(CachedBatches):
    """Sorts each window's batches by cost, cuts them into runs, and restores the runs' order."""

    inner: BatchPlan
    reorders = True

    def __init__(self, call: Call, source: BatchPlan, costs: Numbers) -> None:
        same_length, is_fixed = source.facts.same_length, source.facts.same_every_epoch
        super().__init__(call, source, same_length=same_length, same_every_epoch=is_fixed)
        self._costs, self._group, self._window = costs, call.option("group"), call.option("window")

    def over(self, inner: BatchPlan) -> BatchPlan:
        return _Balanced(self.call.on(inner.call), inner, self._costs)

    def length(self, epoch: int) -> int:
        return self.inner.length(epoch)

    def _plan(self, epoch: int) -> Table:
        table = whole(self.inner, epoch)
        require_entries("costs", len(self._costs), table.samples)
        span = min(self._group * (self._window or len(table)), len(table)) or 1
        rows = np.lexsort((-table.costs(self._costs), np.arange(len(table)) // span))
        # The one short run must stay last, where a sampler may drop it. It lies where the source's
        # last batch does, or else the same cheap samples would end every epoch.
        start = int(rows.argmax()) // self._group * self._group if len(rows) else 0
        short = slice(start, start + len(rows) % self._group)
        in_runs, rest = np.delete(rows, short), rows[short]
        if len(in_runs):
            in_runs = np.sort(in_runs.reshape(-1, self._group)).ravel()
            offsets = np.arange(0, len(in_runs) + 1, self._group, dtype=np.int64)
            in_runs = _kernels.gather(in_runs, offsets, in_sequence(in_runs, offsets))[0]
        return table.take(np.concatenate([in_runs, np.sort(rest)]))
