"""A corpus as an endless stream of passes. Saved states rest on every step of this."""

import functools

from croupier._base import seeds
from croupier._base.seeds import Seed
from croupier._kernels._tokens import cut_runs
from croupier.tokens._corpus import Corpus
from croupier.tokens._shards import Piece

_LEAST_READ = 512  # offsets at a time, so that short runs share a search; it decides no order

_key = functools.lru_cache(maxsize=4096)(seeds.key)


class Stream:
    def __init__(self, corpus: Corpus, seed: Seed, window: int) -> None:
        self._shelf, self._documents = corpus._shelf, corpus._documents
        self._start, self._tokens = corpus._start, corpus.num_tokens
        self._seed, self._purpose = seed, f"documents {len(corpus)} {corpus.num_tokens}"
        self._window, self._block = window, -(-_LEAST_READ // window) * window

    def pieces(self, start: int, stop: int) -> list[Piece]:
        """Those that hold these tokens of the stream. None is empty."""
        found: list[Piece] = []
        while start < stop:
            number, token = divmod(start, self._tokens)
            token += self._start
            key = _key(self._seed, self._purpose, number)
            lead = key * self._window >> 64  # what this pass's first run lacks
            first, offsets = self._shelf.find(token, self._documents, self._block, lead)
            first -= self._documents.start
            found += cut_runs(key, offsets, first, lead, self._window, token, stop - start)
            start += offsets.item(-1) - token
        return found
