"""The token files and shards that a plan was made for."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from croupier import tokens
from croupier._base.claims import Claim
from croupier.cli.run import Run
from croupier.orders.streams import STRIDE
from croupier.public import plan_of
from croupier.reporting.extras import from_extra
from croupier.sampler.deal import Deal
from croupier.tokens._sequences import indices_of


@dataclass
class Source:
    name: str | int
    claim: Claim
    root: str | None = None  # where its files have moved
    corpus: tokens.Corpus | None = None  # if a function gave it

    def holds(self, sample: Any) -> Any:
        return (self.claim.start <= sample % STRIDE) & (sample % STRIDE < self.claim.stop)

    def row(self, sample: int) -> dict[str, Any]:
        """Where a sample lies."""
        if not self.claim.cut:
            file, number = self._data.locate(sample - self.claim.start)
            return {"file": file, "row": number}
        _, spans = self._data.spans(sample - self.claim.start)
        row = {"corpus": self.name, "documents": [span[0] for span in spans], "spans": spans}
        files = [self._data.corpora[0].locate(span[0]) for span in spans]
        return row | {"files": files} if self.claim.paths else row

    def places_of(self, document: int, deal: Deal) -> Iterator[tuple[int, int]]:
        """The step and the rank of each sequence that holds some of it."""
        if document >= (size := len(self._data.corpora[0])):
            raise ValueError(f"--document is {document}, but the corpus has {size:,}, from 0")
        reached = self._passes_reached(deal)
        for number in count():
            indices = indices_of(self._data, document, number)
            found = [at for index in indices for at in deal.places_of(index + self.claim.start)]
            if not found and number > reached:
                return
            yield from found

    def _passes_reached(self, deal: Deal) -> float:
        """About the last of the epoch, by a look at some items and by the counts of a mix."""
        positions = np.linspace(0, deal.length - 1, min(deal.length, 256)).astype(np.int64)
        seen, mixed = deal.plan.table(positions, deal.epoch).samples, deal.plan.facts.sources
        passes = [seen[self.holds(seen)].max(initial=0) // STRIDE]
        draws = deal.plan.draws(deal.epoch, range(deal.length)) if mixed else np.empty(0)
        for source, drawn in zip(mixed, draws, strict=True):
            if self.claim in source.facts.claims:
                passes.append(drawn / (source.length(0) or 1))
        return float(max(passes))

    @cached_property
    def _data(self) -> Any:
        """Its indices count from 0. Under `root`, each ending of the paths is tried."""
        if self.corpus is not None:
            return self._sequences(self.corpus)
        paths = self.claim.paths or []
        parts = [path.split("/") for path in paths]
        cuts = range(min(map(len, parts)) if self.root else 0)
        moved = [["/".join([self.root or "", *own[cut:]]) for own in parts] for cut in cuts]
        for tried in [*moved, paths]:
            with suppress(FileNotFoundError):
                if (data := self._open(tried)).claims()[0].digest == self.claim.digest:
                    return data
        raise FileNotFoundError(
            f"the files of the {self.claim} are gone or changed; say where they lie with --root"
        )

    def _open(self, paths: list[str]) -> Any:
        options = self.claim.options
        if self.claim.cut:
            corpus = tokens.read(paths, dtype=options.get("dtype"))
            return self._sequences(corpus[slice(*options.get("documents", [None]))])
        with from_extra("shards"):
            from croupier import shards
        return shards.read(paths, columns=options.get("columns"))

    def _sequences(self, corpus: tokens.Corpus) -> tokens.Sequences:
        cut = {name: self.claim.cut[name] for name in ("length", "window", "overlap")}
        return tokens.Sequences(corpus, seed=tuple(self.claim.cut["seed"]), **cut)


def sources_of(run: Run, root: str | None) -> list[Source]:
    if isinstance(run.dataset, tokens.Sequences):
        corpora = run.dataset.corpora
        named: Any = corpora.items() if isinstance(corpora, dict) else enumerate(corpora)
        pairs = zip(named, run.dataset.claims(), strict=True)
        return [Source(name, claim, corpus=corpus) for (name, corpus), claim in pairs]
    facts = plan_of("plan", run.sampler.plan).facts
    names = {it.start: name for plan, name in facts.names.items() for it in plan.facts.claims}
    return [
        Source(names.get(it.start, n), it, root) for n, it in enumerate(facts.claims) if it.paths
    ]


def corpus_named(name: str | None, sources: list[Source]) -> Source:
    corpora = {str(source.name): source for source in sources if source.claim.cut}
    if not corpora:
        raise ValueError("--document needs a plan of token files, or a --plan with its Sequences")
    if name is None and len(corpora) == 1:
        [name] = corpora
    if name not in corpora:
        raise ValueError(f"--document needs --corpus, one of {[*corpora]}")
    return corpora[name]
