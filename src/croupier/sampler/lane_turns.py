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
            places[is_real] = self._shown(np.arange(self._row_count))[places[is_real]]
            rows.samples[is_real] = self._items_at(places[is_real]).samples
        else:
            first = self._edge(steps.start) if steps else 0
            shown = self._shown(np.arange(len(rows), dtype=np.int64) + first)
            in_plan = np.argsort(np.repeat(shown, rows.sizes), kind="stable")
            places[is_real] = np.argsort(in_plan)[is_real]
        return hands

    def _given(self, rows: Ints) -> Table:
        slots = np.argsort(shown := self._shown(rows))
        return super()._given(shown[slots]).take(np.argsort(slots))

    def _shown(self, rows: Ints) -> Ints:
        """For each of these rising rows, the one that takes its place."""
        if not len(rows):
            return rows
        first, last = (min(int(row) // self._stride, self._plain_steps) for row in rows[[0, -1]])
        steps = range(first, last + 1 if last < self._plain_steps else self.steps)
        plain = copy.copy(self)
        plain._label = None
        vars(plain).pop("_end", None)
        shown = np.arange(self._edge(first), self._edge(steps.stop), dtype=np.int64)
        for lanes, run in groupby(steps, self._lanes_at):
            own = [*run]
            # Repeats stay at the end, and so does a last batch that they may have to fill.
            stop = min(self._edge(own[-1] + 1), self._real_rows - (self._fewest > 1))
            if lanes and len(moved := np.arange(self._edge(own[0]), stop, dtype=np.int64)):
                items = RoundRobin._given(plain, moved)
                keys = np.minimum.reduceat(keys_of(lanes, items.samples), items.offsets[:-1])
                turns = self._turns(range(own[0], own[-1] + 1))[: len(moved)]
                by_lane = moved[np.lexsort((keys, turns // self.world_size))]
                shown[moved[np.argsort(turns, kind="stable")] - self._edge(first)] = by_lane
        return shown[rows - self._edge(first)]
