"""The deal in which the ranks take the plan's items in turn."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from croupier._base.arrays import Ints, chunks
from croupier._base.table import PADDED, Table
from croupier.plans.batches import CachedBatches
from croupier.sampler.deal import REPEAT, Deal, Hands, Stretch, blocks, copies_in
from croupier.sampler.splitting import SplitEnd, split_end

_Label = Callable[[Table, Ints], Ints]  # of items and their positions: a number for each sample


class RoundRobin(Deal):
    """One sequence of rows for the job, of which rank `r` gets every `world_size`-th from the
    `r`-th on: the plan's items and then any repeats, except where the last batches are split."""

    _label: _Label | None = None
    _by_lane = False

    def __init__(
        self,
        stretch: Stretch,
        world_size: int,
        batch_size: int | None,
        remainder: str,
        min_size: int | None,
    ) -> None:
        super().__init__(stretch, world_size, min_size)
        plan, _, start = stretch
        self._batch_size = batch_size
        self._stride = stride = world_size * (batch_size or 1)
        self._items = items = self.length - start
        if remainder == "drop" and 0 < self.length < stride:
            raise ValueError(
                f"remainder='drop' leaves no step, since the plan has {self.length} items and a "
                f"step takes {stride}; lower batch_size or world_size, or use remainder='spread'"
            )
        full, rest = divmod(items, stride)
        self.steps = full + (rest > 0 and remainder != "drop")
        self._row_count = self.steps * stride if remainder in ("pad", "drop") else items
        # Of an order, a rank's step takes `min_size` items. A batch has to hold that many itself.
        least = 1 if plan.facts.is_batched else min_size or 1
        self._fewest = (min_size or 1) if plan.facts.is_batched else 1
        self._borrowed, self._splits = 0, False
        if remainder == "spread" and 0 < rest < least * world_size:
            # Some rank would get too few. The step before spares what it can, equally from each
            # rank; then batches are split, or as a last resort items are repeated.
            lacking, spare = least * world_size - rest, ((batch_size or 1) - least) * (full > 0)
            self._borrowed = min(-(-lacking // world_size), spare) * world_size
            self._row_count += max(lacking - self._borrowed, 0)
            self._splits = plan.facts.is_batched and not self._borrowed
        self._plain_steps = max(self.steps - 2, 0)

    def steps_of(self, rank: int) -> int:
        """Fewer than `steps` only under "uneven"."""
        return self.steps - (
            self.steps > 0 and self._edge(self.steps - 1) + rank >= self._row_count
        )

    def position_after(self, steps: int, rank: int) -> int:
        if steps >= self.steps_of(rank):
            return self.length
        if self._splits and steps > self._plain_steps:
            return self.start + self._edge(self._plain_steps) + self._end.items_in_first
        return self.start + self._edge(steps)

    def step(self, step: int, rank: int) -> Any:
        rows = self._rows(self._edge(step) + rank, self._edge(step + 1), self.world_size)
        return next(self._unpack(rows, self._batch_size and len(rows)))

    def walk(self, rank: int, first: int = 0) -> Iterator[Any]:
        if self._fewest > 1 and isinstance(
            self.plan.in_force_at(self.epoch, self.start), CachedBatches
        ):
            self._check_sizes(0, self.steps)  # better now than hours into the epoch
        return chain.from_iterable(self._blocks(rank, first))

    def _check_sizes(self, first: int, stop: int) -> None:
        """Those of all ranks, so that all fail at one step, or none."""
        if self._fewest > 1:
            self._rows(self._edge(first), self._edge(stop), 1)

    def _blocks(self, rank: int, first: int) -> Iterator[Iterator[Any]]:
        most = self.plan.facts.read_ahead // (self._batch_size or 1)
        most = most // self.world_size if self._fewest > 1 or self._by_lane else most
        for block in blocks(range(first, self._plain_steps), most):
            self._check_sizes(block.start, block.stop)
            # `rows` outlives its block, or malloc would give its pages back and fault them in anew.
            rows = self._rows(
                self._edge(block.start) + rank, self._edge(block.stop), self.world_size
            )
            yield self._unpack(rows, self._batch_size)
        self._check_sizes(self._plain_steps, self.steps)
        last = range(max(first, self._plain_steps), self.steps_of(rank))
        yield (self.step(step, rank) for step in last)

    def hands(self, steps: range | None = None) -> Hands:
        dropped, numbers = 0, range(self._row_count)
        if steps is None:
            undealt = _array(range(self.start + min(self._row_count, self._items), self.length))
            dropped = len(self.plan.table(undealt, self.epoch).samples)
            if not self.plan.facts.is_batched:
                return self._hands_of_order(dropped)
        else:
            numbers = range(self._edge(steps.start), self._edge(steps.stop))
        rows = self._filled(given := self._given(at := _array(numbers)), at)
        repeats = rows.sizes - given.sizes * (at < self._real_rows)  # at the end of each row
        places = _array(range(len(rows.samples)))
        for row in np.flatnonzero(repeats):
            places[rows.offsets[row + 1] - repeats[row] : rows.offsets[row + 1]] = REPEAT
        return Hands(rows, self._turns(steps or range(self.steps)), places, dropped)

    def positions(self, step: int, rank: int) -> Sequence[int]:
        if step < self._plain_steps and not self._by_lane:
            first = self.start + step * self._stride
            return range(first + rank, first + self._stride, self.world_size)
        batches = self._labelled(step, rank, lambda items, at: np.repeat(at, items.sizes))
        return [batch[0] for batch in batches] if self.plan.facts.is_batched else batches[0]

    def copies(self, step: int, rank: int) -> list[list[int]]:
        if not self.plan.facts.is_batched:
            return [[0] * len(self.positions(step, rank))]
        return self._labelled(step, rank, lambda items, _: copies_in(items))

    def _labelled(self, step: int, rank: int, label: _Label) -> list[list[int]]:
        """`batches`, with labels in place of the samples, on which no rule here depends."""
        twin = copy.copy(self)
        twin._label = label
        vars(twin).pop("_end", None)
        return twin.batches(step, rank)

    def _hands_of_order(self, dropped: int) -> Hands:
        """A rank's indices of one step are its batch. All plain steps are laid out alike."""
        plain, bulk = self._plain_steps, self._edge(self._plain_steps)
        places, samples = (np.empty(self._row_count, np.int64) for _ in range(2))
        by_rank = np.arange(min(self._stride, bulk)).reshape(-1, self.world_size).T.ravel()
        firsts = _array(range(0, bulk, self._stride))
        np.add(firsts[:, None], by_rank, out=places[:bulk].reshape(plain, len(by_rank)))
        for chunk in chunks(bulk, self.plan.facts.read_ahead):
            samples[chunk] = self.plan.table(self.start + places[chunk], self.epoch).samples
        rows, turns = _array(range(bulk, self._row_count)), self._turns(range(plain, self.steps))
        by_turn = np.argsort(turns, kind="stable")
        samples[bulk:] = self._items_at(rows).samples[by_turn]
        places[bulk:] = np.where(rows < self._real_rows, rows, REPEAT)[by_turn]
        full = np.full(plain * self.world_size, self._batch_size or 1)
        batches = Table.of_sizes(samples, np.concatenate([full, np.bincount(turns)]), PADDED)
        return Hands(batches, np.arange(len(batches)), places, dropped)

    @property
    def _real_rows(self) -> int:
        """How many rows come before the repeats."""
        if self._splits:
            return self._row_count - self._end.repeats
        return min(self._items, self._row_count)

    def _turns(self, steps: range) -> Ints:
        """The turn of each row of these steps, counting from the first."""
        plain = range(steps.start, min(steps.stop, self._plain_steps))
        later = range(steps.start + len(plain), steps.stop + 1)
        edges = np.append(_array(plain) * self._stride, [*map(self._edge, later)])
        firsts = np.repeat(np.arange(len(steps)) * self.world_size, np.diff(edges))
        turns: Ints = firsts + np.arange(len(firsts)) % self.world_size
        return turns

    def _unpack(self, table: Table, batch_size: int | None) -> Iterator[Any]:
        """The rows as Python objects: singly, or in lists of `batch_size`."""
        if self.plan.facts.is_batched:
            rows = iter(table)
            if batch_size is None:
                return rows
            return (list(islice(rows, batch_size)) for _ in range(0, len(table), batch_size))
        if batch_size is None:
            singles: list[int] = table.samples.tolist()
            return iter(singles)
        return (row.tolist() for row in table.samples.reshape(-1, batch_size))

    def _edge(self, step: int) -> int:
        borrowed = self._borrowed if step == self.steps - 1 else 0
        return min(step * self._stride - borrowed, self._row_count)

    def _rows(self, first: int, stop: int, stride: int) -> Table:
        rows = _array(range(first, stop, stride))
        return self._filled(self._given(rows), rows)

    def _given(self, rows: Ints) -> Table:
        plain = self._edge(self._plain_steps)
        if self._splits and len(rows) and rows[-1] >= plain:
            before, within = np.split(rows, [np.searchsorted(rows, plain)])
            return Table.join([self._items_at(before), self._end.rows.take(within - plain)])
        return self._items_at(rows)

    def _filled(self, table: Table, rows: Ints) -> Table:
        """A rank's last batch is filled up to `min_size` with repeats of its own samples."""
        if self._fewest == 1 or not (is_short := table.sizes < self._fewest).any():
            return table
        is_last = rows[is_short][0] >= self._row_count - self.world_size
        if not is_last or self.plan.facts.limit.lengths is not None:
            raise ValueError(
                f"min_size is {self._fewest}, but epoch {self.epoch} has a batch of "
                f"{table.sizes[is_short][0]}, which repeats cannot fill; give the plan min_size or "
                "drop_last, or use a split"
            )
        return table.take(np.arange(len(table)), lambda n: np.arange(max(n, self._fewest)) % n)

    def _items_at(self, rows: Ints) -> Table:
        items = self.plan.table(positions := self._positions(rows), self.epoch)
        if self._label:
            return Table(self._label(items, positions), items.offsets, items.kinds)
        return items

    def _positions(self, rows: Ints) -> Ints:
        positions = self.start + rows
        if len(rows) and positions[-1] >= self.length:
            first = self.plan.repeats_from(self.epoch)  # the same, resumed or not
            is_beyond = positions >= self.length
            positions[is_beyond] = first + (positions[is_beyond] - first) % (self.length - first)
        return positions

    @cached_property
    def _end(self) -> SplitEnd:
        def items(rows: Ints) -> tuple[Table, Ints]:
            return self._items_at(rows), np.array(
                [*map(self._least_at, self._positions(rows))], int
            )

        last = items(_array(range(self._edge(self._plain_steps), self._items)))
        return split_end(*last, self.world_size, lambda n: items(self._items + _array(range(n))))


def _array(rows: range) -> Ints:
    return rows.start + rows.step * np.arange(len(rows), dtype=np.int64)
