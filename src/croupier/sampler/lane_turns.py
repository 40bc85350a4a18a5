"""The deal in which each rank gets a run of lanes of a step's items."""

import copy
from itertools import groupby

import numpy as np

from croupier._base.arrays import Ints
from croupier._base.table import Table
from croupier.orders.lanes import keys_of
from croupier.sampler.deal import REPEAT, Hands
from croupier.sampler.round_robin import RoundRobin


class LaneTurns(RoundRobin):
    """Rows change places within their step, so the steps hold what they would without lanes."""

    _by_lane = True

    def hands(self, steps: range | None = None) -> Hands:
        rows, _, places, _ = hands = super().hands(steps)
        is_real = places != REPEAT
        if steps is None and not self.plan.facts.is_batched:  # whose places are rows
            places[is_real] = self._stand_ins(np.arange(self._row_count))[places[is_real]]
            rows.samples[is_real] = self._items_at(places[is_real]).samples
        else:  # `_given` has moved the samples, but their places must still follow the plan
            first = self._edge(steps.start) if steps else 0
            stand_ins = self._stand_ins(np.arange(len(rows), dtype=np.int64) + first)
            in_plan = np.argsort(np.repeat(stand_ins, rows.sizes), kind="stable")
            places[is_real] = np.argsort(in_plan)[is_real]
        return hands

    def _given(self, rows: Ints) -> Table:
        rising = np.argsort(stand_ins := self._stand_ins(rows))
        return super()._given(stand_ins[rising]).take(np.argsort(rising))

    def _stand_ins(self, rows: Ints) -> Ints:
        """For each of these rising rows, the one that takes its place."""
        if not len(rows):
            return rows
        first, last = (min(int(row) // self._stride, self._plain_steps) for row in rows[[0, -1]])
        steps = range(first, last + 1 if last < self._plain_steps else self.steps)
        unlabelled, start = copy.copy(self), self._edge(first)  # keys need the samples themselves
        unlabelled._label = None
        vars(unlabelled).pop("_end", None)
        stand_ins = np.arange(start, self._edge(steps.stop), dtype=np.int64)
        for orders, run in groupby(steps, self._lanes_at):
            stage = [*run]
            # Repeats stay at the end, and so does a last batch that they may have to fill.
            stop = min(self._edge(stage[-1] + 1), self._real_rows - (self._fewest > 1))
            if orders and len(moved := np.arange(self._edge(stage[0]), stop, dtype=np.int64)):
                items = RoundRobin._given(unlabelled, moved)
                keys = np.minimum.reduceat(keys_of(orders, items.samples), items.offsets[:-1])
                turns = self._turns(range(stage[0], stage[-1] + 1))[: len(moved)]
                by_step_and_key = moved[np.lexsort((keys, turns // self.world_size))]
                stand_ins[moved[np.argsort(turns, kind="stable")] - start] = by_step_and_key
        return stand_ins[rows - start]
