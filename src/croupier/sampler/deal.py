"""Which items each rank gets at each step, from some position to the end of an epoch.

A deal is one sequence of rows for the whole job, of which rank `r` gets every `world_size`-th from
the `r`-th on. The rows are the plan's items, and then any repeats, except where the last batches
are split. Dealing again from the position after any step gives the same remaining steps.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from croupier._base.arrays import Ints
from croupier._base.plan import Plan
from croupier._base.table import Table
from croupier.sampler.splitting import SplitEnd, split_end

REMAINDERS = ("spread", "pad", "drop", "uneven")


class Deal:
    def __init__(
        self,
        plan: Plan,
        epoch: int,
        start: int,
        world_size: int,
        batch_size: int | None,
        remainder: str,
    ) -> None:
        self._plan, self._epoch, self._start = plan, epoch, start
        self._world_size, self._batch_size = world_size, batch_size
        self._total = plan._length(epoch)
        self._stride = stride = world_size * (batch_size or 1)
        self._items = items = self._total - start
        if remainder == "drop" and 0 < self._total < stride:
            raise ValueError(
                f"remainder='drop' leaves no step, since the plan has {self._total} items and a "
                f"step takes {stride}; lower batch_size or world_size, or use remainder='spread'"
            )
        full, rest = divmod(items, stride)
        self.steps = full + (rest > 0 and remainder != "drop")
        self._row_count = self.steps * stride if remainder in ("pad", "drop") else items
        self._borrows = self._splits = False
        if remainder == "spread" and 0 < rest < world_size:
            # Some rank would get nothing. The step before can spare one item each, unless it has
            # no more than that; then batches are split, or as a last resort items are repeated.
            self._borrows = full > 0 and stride > world_size
            if not self._borrows:
                self._row_count += world_size - rest
                self._splits = plan._splits
        self._plain_steps = max(self.steps - 2, 0)

    def steps_of(self, rank: int) -> int:
        """Fewer than `steps` only under "uneven"."""
        return self.steps - (
            self.steps > 0 and self._edge(self.steps - 1) + rank >= self._row_count
        )

    def position_after(self, steps: int, rank: int) -> int:
        if steps >= self.steps_of(rank):
            return self._total
        if self._splits and steps > self._plain_steps:
            return self._start + self._edge(self._plain_steps) + self._end.items_in_first
        return self._start + self._edge(steps)

    def step(self, step: int, rank: int) -> Any:
        rows = self._rows(self._edge(step) + rank, self._edge(step + 1), self._world_size)
        return next(self._plan._unpack(rows, self._batch_size and len(rows)))

    def blocks(self, rank: int) -> Iterator[Iterator[Any]]:
        """All of a rank's steps, in blocks that grow so that the first step comes at once."""
        first, count = 0, 1
        while first < self._plain_steps:
            stop = min(first + count, self._plain_steps)
            rows = self._rows(self._edge(first) + rank, self._edge(stop), self._world_size)
            yield self._plan._unpack(rows, self._batch_size)
            first = stop
            count = max(min(8 * count, self._plan._read_ahead // (self._batch_size or 1)), 1)
        yield (self.step(step, rank) for step in range(first, self.steps_of(rank)))

    def padding_of(self, rank: int) -> int:
        first = self.real_rows + (rank - self.real_rows) % self._world_size
        if first >= self._row_count:
            return 0
        return len(self._rows(first, self._row_count, self._world_size).samples)

    @property
    def real_rows(self) -> int:
        """How many rows come before the repeats."""
        if self._splits:
            return self._row_count - self._end.repeats
        return min(self._items, self._row_count)

    def all_rows(self) -> Table:
        return self._rows(0, self._row_count, 1)

    def step_edges(self) -> Ints:
        """The row at which each step starts, and the number of rows."""
        plain = np.arange(self._plain_steps, dtype=np.int64) * self._stride
        return np.append(plain, [*map(self._edge, range(self._plain_steps, self.steps + 1))])

    def _edge(self, step: int) -> int:
        borrowed = self._world_size if self._borrows and step == self.steps - 1 else 0
        return min(step * self._stride - borrowed, self._row_count)

    def _rows(self, first: int, stop: int, stride: int) -> Table:
        rows = first + stride * np.arange(len(range(first, stop, stride)), dtype=np.int64)
        plain = self._edge(self._plain_steps)
        if self._splits and stop > plain:
            before, within = np.split(rows, [np.searchsorted(rows, plain)])
            return Table.join([self._items_at(before), self._end.rows.take(within - plain)])
        return self._items_at(rows)

    def _items_at(self, rows: Ints) -> Table:
        positions = self._start + rows
        if len(rows) and positions[-1] >= self._total:
            positions %= self._total  # repeats come from the epoch's start, resumed or not
        return self._plan._table(positions, self._epoch)

    @cached_property
    def _end(self) -> SplitEnd:
        last = self._items_at(np.arange(self._edge(self._plain_steps), self._items))
        return split_end(
            last, self._world_size, lambda n: self._items_at(self._items + np.arange(n))
        )
