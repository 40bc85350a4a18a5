"""The deal in which each batch is one step of the whole job, shared out by a split."""

import functools
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from croupier._base.arrays import Ints
from croupier._base.table import PACKED, PADDED, Table
from croupier.orders.lanes import keys_of
from croupier.sampler.deal import REPEAT, Deal, Hands, Stretch, blocks, copies_in
from croupier.sampler.split import Split

_MOST_STEPS = 1024  # to read ahead, where a rank computes only its own samples


class WholeSteps(Deal):
    """Each step stands by itself, so a position is a step, on any number of ranks."""

    def __init__(
        self, stretch: Stretch, world_size: int, split: Split, remainder: str, min_size: int | None
    ) -> None:
        super().__init__(stretch, world_size, min_size)
        self._split, self._remainder = split, remainder
        self.steps = self.length - self.start

    def steps_of(self, rank: int) -> int:
        return self.steps

    def position_after(self, steps: int, rank: int) -> int:
        return self.start + steps

    def step(self, step: int, rank: int) -> Any:
        return next(self._parts(range(step, step + 1), rank))

    def walk(self, rank: int, first: int = 0) -> Iterator[Any]:
        most = self.plan.facts.read_ahead
        if self._split.lengths is None and not self.plan.facts.lanes:
            most = max(most, min(most * self.world_size, _MOST_STEPS))
        runs = (run for block in blocks(range(first, self.steps), most) for run in self._cut(block))
        return chain.from_iterable(self._parts(run, rank) for run in runs)

    def _cut(self, steps: range) -> list[range]:
        """At the plan's changes, since each stage has its own `min_size`."""
        spans = self.plan.spans(
            self.epoch, range(self.start + steps.start, self.start + steps.stop)
        )
        return [range(at.start - self.start, at.stop - self.start) for _, at, _ in spans]

    def hands(self, steps: range | None = None) -> Hands:
        batches = self._batches(steps := steps or range(self.steps))
        nothing = np.empty(0, np.int64)
        slots, places, sizes, turns = [nothing], [nothing], [nothing], [nothing]
        for step, (start, stop) in enumerate(pairwise(batches.offsets.tolist())):
            own, offsets = self._arrange(batches.samples[start:stop], steps[step])
            slots.append(start + own % (stop - start))
            places.append(np.where(own < stop - start, slots[-1], REPEAT))
            sizes.append(np.diff(offsets))
            ranks = np.arange(len(offsets) - 1) // ((len(offsets) - 1) // self.world_size)
            turns.append(step * self.world_size + ranks)
        turn, place = np.concatenate(turns), np.concatenate(places)
        rows = Table.of_sizes(
            batches.samples[np.concatenate(slots)],
            np.concatenate(sizes),
            self._kinds(batches)[turn // self.world_size],
        )
        return Hands(rows, turn, place, len(batches.samples) - int((place != REPEAT).sum()))

    def positions(self, step: int, rank: int) -> Sequence[int]:
        return [self.start + step]

    def copies(self, step: int, rank: int) -> list[list[int]]:
        item = self._batches(range(step, step + 1))
        return self._chosen(item.samples, step, rank, copies_in(item))

    def _batches(self, steps: range) -> Table:
        return self.plan.table(self._positions(steps), self.epoch)

    def _positions(self, steps: range) -> Ints:
        return np.arange(self.start + steps.start, self.start + steps.stop, dtype=np.int64)

    def _arrange(self, batch: Ints, step: int) -> tuple[Ints, Ints]:
        if self.plan.facts.lanes and (lanes := self._lanes_at(step)):
            keys = keys_of(lanes, batch)
            return self._split._arrange_by(keys, batch, self.world_size, *self._rule(step))
        return self._split._arrange(batch, self.world_size, *self._rule(step))

    def _rule(self, step: int) -> tuple[str, int]:
        return self._remainder, self._least_at(self.start + step)

    def _kinds(self, batches: Table) -> Any:
        """A split with lengths says how its parts are costed; any other leaves it to the plan."""
        if self._split.lengths is None:
            return batches.kinds
        return np.full_like(batches.kinds, PADDED if self._split.padded else PACKED)

    def _parts(self, steps: range, rank: int) -> Iterator[Any]:
        if self._split.lengths is None and not self._lanes_at(steps[0]):
            return self._runs(steps, rank)
        batches = self._batches(steps)
        items = (batches.samples[start:stop] for start, stop in pairwise(batches.offsets.tolist()))
        parts = (self._chosen(item, steps[0], rank, item) for item in items)
        return parts if self._split.nests else (rows[0] for rows in parts)

    def _runs(self, steps: range, rank: int) -> Iterator[Any]:
        """A run follows from the batch's size, so no other rank's samples are computed."""

        @functools.cache
        def run(size: int) -> Ints:
            edges = self._split._run(size, self.world_size, rank, *self._rule(steps[0]))
            return np.arange(edges[0], edges[-1], dtype=np.int64) % size

        @functools.cache
        def cuts(size: int) -> list[slice]:
            return [slice(*ends) for ends in pairwise(self._split._run(size, 1, 0, "spread", 1))]

        parts = iter(self.plan.table(self._positions(steps), self.epoch, run))
        if not self._split.nests:
            return parts
        return ([part[cut] for cut in cuts(len(part))] for part in parts)

    def _chosen(self, batch: Ints, step: int, rank: int, labels: Ints) -> list[list[int]]:
        """The rank's rows, with the label of each of the batch's samples in its place."""
        places, offsets = self._arrange(batch, step)
        each = (len(offsets) - 1) // self.world_size
        ends = pairwise(offsets[rank * each : (rank + 1) * each + 1].tolist())
        return [labels.take(places[start:stop], mode="wrap").tolist() for start, stop in ends]
