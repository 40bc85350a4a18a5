"""What each source gives to an epoch, stage by stage."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from croupier._base.arrays import Numbers
from croupier.changes.timeline import Span, Timeline
from croupier.plans.batches import BySize
from croupier.reporting.figures import Exposure, Shares, Stage
from croupier.sampler.deal import Deal

_MOST_PIECES = 60  # of a plot of the shares
_FEWEST_DRAWS = 200  # in a piece, or rounding would look like a change of weights
_WORK = 10**6  # samples that may be planned, or counted again, for that plot
_SOURCE_WORK = 10  # counting one source's draws takes about as long as so many samples


class Draws:
    """Skipped items do not count."""

    def __init__(self, deal: Deal) -> None:
        self._deal, self._spans = deal, deal.plan.spans(deal.epoch)
        # Sources that carry one name on are one row, with the size of the last.
        names, sources = deal.plan.facts.names, deal.plan.facts.sources
        rows = {names.get(source, source): source for source in sources}
        self._sources, numbers = list(rows.values()), {key: at for at, key in enumerate(rows)}
        self._places = {source: numbers[names.get(source, source)] for source in sources}
        self._names = [names.get(source) or repr(source) for source in self._sources]
        self._counts = [_in_pieces(span, 1)[0] for span in self._spans]

    def totals(self) -> list[Exposure]:
        totals = Counter[int]()
        for span, counts in zip(self._spans, self._counts, strict=True):
            totals.update(dict(zip(self._columns(span), counts.tolist(), strict=True)))
        return [self._exposure(place, totals[place]) for place in range(len(self._sources))]

    def stages(self, samples_of: Callable[[Span], int]) -> list[Stage]:
        deal, firsts = self._deal, (span.positions.start for span in self._spans)
        begins = partial(deal.position_after, rank=0)
        steps = [*(bisect_left(range(deal.steps), at, key=begins) for at in firsts), deal.steps]
        return [
            Stage(
                position=span.positions.start,
                step=first,
                steps=stop - first,
                samples=samples_of(span),
                sources=list(map(self._exposure, self._columns(span), counts.tolist())),
                batch_size=span.plan.size if isinstance(span.plan, BySize) else None,
                skip=self._skip(span),
            )
            for span, counts, (first, stop) in zip(
                self._spans, self._counts, pairwise(steps), strict=True
            )
        ]

    def shares(self) -> Shares | None:
        if not self._sources or not self._deal.steps:
            return None
        starts, rows, work = [], [], _WORK // len(self._spans)
        for span, counts in zip(self._spans, self._counts, strict=True):
            pieces = self._pieces(span, counts, work)
            ends = span.positions.start, span.positions.stop
            starts += np.linspace(*ends, len(pieces), endpoint=False).tolist()
            rows.append(np.zeros((len(pieces), len(self._sources))))
            rows[-1][:, self._columns(span)] = pieces
        steps = np.append(starts, self._deal.length) * (self._deal.steps / self._deal.length)
        return Shares(steps, np.concatenate(rows))

    def _pieces(self, span: Span, counts: Numbers, work: int) -> Numbers:
        """The draws in equal pieces of a span, as many as are cheap to count."""
        most = min(_MOST_PIECES, int(counts.sum()) // _FEWEST_DRAWS, len(span.positions))
        if order := self._deal.plan.order:  # whose sequence the batches follow
            [span] = Timeline(order).spans(span.epoch)
        most = min(most, work // (1 + span.plan.facts.held + _SOURCE_WORK * len(counts)))
        return _in_pieces(span, most) if most > 1 else counts[None]

    def _columns(self, span: Span) -> Sequence[int]:
        return [self._places[source] for source in span.sources]

    def _exposure(self, place: int, draws: float) -> Exposure:
        return Exposure.of(self._names[place], self._sources[place].length(0), round(draws))

    def _skip(self, span: Span) -> int:
        there = self._deal.plan.before((span.epoch, span.positions.start + 1))
        return sum(change.skip for change in there.changes_from((span.epoch, span.positions.start)))


def _in_pieces(span: Span, count: int) -> Numbers:
    """Each source's draws, in a row for each of so many equal pieces."""
    cuts = (span.positions.start + len(span.positions) * at // count for at in range(count + 1))
    return np.diff([span.draws(position) for position in cuts], axis=0)
