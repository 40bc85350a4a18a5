"""An epoch, cut at a plan's changes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from croupier._base.arrays import Numbers
from croupier._base.plan import Plan
from croupier.changes.changed import Changed
from croupier.changes.stage import Place


class Span(NamedTuple):
    """Positions of an epoch that lie between two changes. `plan` has no later change."""

    plan: Plan
    epoch: int
    positions: range

    @property
    def in_force(self) -> Plan:
        return self.plan._stage.plan if isinstance(self.plan, Changed) else self.plan

    @property
    def sources(self) -> Sequence[Plan]:
        sources = self.in_force._sources()
        return list(dict.fromkeys(sources)) if isinstance(self.plan, Changed) else sources

    def draws(self, position: int) -> Numbers:
        """Each source's since the run began. Even at the span's start, its skip has happened."""
        plan = self.plan
        if not self.sources:
            return np.empty(0, np.int64)
        if not isinstance(plan, Changed):
            return plan._draws(self.epoch, range(position))
        draws = plan._stage.stock(plan._in_stage(Place(self.epoch, position))).draws()
        return np.array([draws[source] for source in self.sources])


def spans_of(plan: Plan, epoch: int) -> list[Span]:
    """Those that hold an item, in order; or else one that holds none."""
    spans, stop = [], plan._length(epoch)
    while True:
        plan = plan._as_of(epoch, stop)
        start = plan._start_in(epoch) if isinstance(plan, Changed) else 0
        spans.append(Span(plan, epoch, range(start, stop)))
        if not (stop := start):
            return spans[::-1]
