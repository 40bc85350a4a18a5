"""Documents of tokens, and ranges of them."""

from __future__ import annotations

import functools
import operator

import numpy as np

from croupier._base import arrays, checks, seeds
from croupier._base.arrays import ArrayLike, Ints
from croupier._base.claims import Claim
from croupier._files.index import digest
from croupier._files.store import together
from croupier._kernels._tokens import cut_runs, label
from croupier.orders.streams import describe
from croupier.public import Order
from croupier.tokens._shards import Arrays, Piece, of_lists
from croupier.tokens._shelf import Recipe, Shelf

_LEAST_READ = 512  # offsets at a time, so that short runs share a search; it decides no order
_key = functools.lru_cache(maxsize=4096)(seeds.key)


class Corpus:
    """Documents laid end to end: document `d` is `tokens[offsets[d]:offsets[d + 1]]`.

    `len(corpus)` counts the documents, and `corpus[a:b]` is a corpus of those. The arrays are kept
    by reference and never read whole, so they must not change, and are checked as they are read.
    They are pickled with the corpus, even a memory map; `read` opens files without that.

    Args:
        tokens: A flat array of integers, or an Arrow column with a list for each document.
        offsets: Each document's start, from 0, and then `len(tokens)`. Without them, a flat array
            is one document.
    """

    __module__ = "croupier.tokens"  # the name that pickles hold

    def __init__(self, tokens: ArrayLike, offsets: ArrayLike | None = None) -> None:
        if offsets is None and hasattr(getattr(tokens, "type", None), "value_field"):
            shards = of_lists(tokens)
        else:
            shards = [Arrays(tokens, offsets)]
            tokens, offsets = shards[0].values, shards[0].bounds
        sizes = [(shard.documents, shard.tokens) for shard in shards]

        def origin() -> Claim:
            total = sum(size for _, size in sizes)
            places = [(total - 1) * at // 1023 for at in range(1024)]
            sample = shelf.read([(0, 0, 1, place) for place in places]).tolist()
            return Claim(0, 0, digest([len(shelf.documents), total, *sample]), 0, None, {}, {})

        shelf = Shelf(sizes, shards.__getitem__, (Corpus, (tokens, offsets)), origin)
        self._hold(shelf, shelf.documents)

    def _hold(self, shelf: Shelf, documents: range, removed: Ints | None = None) -> Corpus:
        """`removed` is sorted, and counts from the first of `documents`."""
        self._shelf, self._documents, self._removed = shelf, documents, removed
        self._has_mask = shelf.has_masks or removed is not None
        self._start, self._stop = shelf.offset(documents.start), shelf.offset(documents.stop)
        if self._stop < self._start:
            shard, first = shelf.place(documents.start)
            raise shard.disorder(first, first + len(documents))
        self._purpose = f"documents {len(documents)} {self.num_tokens}"
        return self

    @property
    def num_tokens(self) -> int:
        """The tokens in all its documents."""
        return self._stop - self._start

    @property
    def lengths(self) -> Ints:
        """Each document's tokens. Every use reads all the offsets, so keep the array."""
        shelf, first = self._shelf, self._documents.start
        runs = [(first + run.start, first + run.stop) for run in arrays.chunks(len(self))]
        found = together(lambda run: np.diff(shelf.offsets(*run)), runs, shelf.is_remote)
        return np.concatenate([np.empty(0, np.int64), *found])

    def document(self, document: int, *, labels: bool = False) -> Ints:
        """Its tokens; with `labels`, −100 stands for those that are masked."""
        at = self._check(document)
        start, stop = self._shelf.offsets(at, at + 1).tolist()
        if start == stop:
            return np.empty(0, np.int64)
        pieces = [(int(document), 0, stop - start, start)]
        masked = self._mask(pieces, tokens := self._shelf.read(pieces))
        return masked if labels else tokens

    def locate(self, document: int) -> tuple[str | None, int]:
        """Its file of tokens, and its number there. In memory, None and its number in the array."""
        shard, number = self._shelf.place(at := self._check(document))
        return (None, at) if isinstance(shard, Arrays) else (shard.tokens_name, number)

    def without(self, documents: ArrayLike | Order) -> Corpus:
        """The same stream, with these documents' tokens set to 0 and masked.

        No index moves, so a plan and its states stay valid.
        """
        documents = documents.tolist() if isinstance(documents, Order) else documents
        listed = sorted(documents) if isinstance(documents, set | frozenset) else documents
        removed = arrays.counts("documents", listed).astype(np.int64)
        arrays.refuse("documents", removed, removed >= len(self), f"below {len(self):,}")
        earlier = removed[:0] if self._removed is None else self._removed
        return of_shelf(self._shelf, self._documents, np.union1d(earlier, removed))

    def _pieces(self, start: int, stop: int, seed: seeds.Seed, window: int) -> list[Piece]:
        """Those of these tokens of its endless stream of passes. States rest on every step."""
        found: list[Piece] = []
        block = -(-_LEAST_READ // window) * window
        while start < stop:
            number, token = divmod(start, self._stop - self._start)
            token += self._start
            key = _key(seed, self._purpose, number)
            lead = key * window >> 64  # what this pass's first run lacks
            first, offsets = self._shelf.find(token, self._documents, block, lead)
            first -= self._documents.start
            found += cut_runs(key, offsets, first, lead, window, token, stop - start)
            start += offsets.item(-1) - token
        return found

    def _mask(self, pieces: list[Piece], tokens: Ints) -> Ints:
        """The labels of these pieces' tokens, among which it blanks those that are removed."""
        labels = label(tokens, self._shelf.read(pieces, "flags").tobytes())
        if (removed := self._removed) is not None and len(removed):
            documents, _, sizes, _ = np.array(pieces).T
            is_removed = removed.take(removed.searchsorted(documents), mode="clip") == documents
            if is_removed.any():
                blank = is_removed.repeat(sizes)
                tokens[blank], labels[blank] = 0, -100
        return labels

    def _check(self, document: int) -> int:
        if not 0 <= checks.integer("document", document) < len(self):
            raise IndexError(f"document must be from 0 to {len(self) - 1:,}, got {document}")
        return self._documents[document]

    def __len__(self) -> int:
        return len(self._documents)

    def __getitem__(self, documents: slice) -> Corpus:
        """A corpus of these documents, such as a validation split. No token is copied."""
        if not isinstance(documents, slice) or documents.step not in (None, 1):
            raise TypeError(
                "a corpus takes a slice of neighbours, as in corpus[a:b], and corpus.document(d) "
                f"gives one; got {checks.show(documents)}"
            )
        first, stop, _ = documents.indices(len(self))
        if (removed := self._removed) is not None:
            removed = removed[(first <= removed) & (removed < stop)] - first
        return of_shelf(self._shelf, self._documents[first : max(first, stop)], removed)

    def __repr__(self) -> str:
        return describe(len(self), self.num_tokens)

    def __reduce__(self) -> Recipe:
        shelf, documents = self._shelf, self._documents
        if self._removed is not None:
            return operator.methodcaller("without", self._removed), (of_shelf(shelf, documents),)
        if documents == shelf.documents:
            return shelf.recipe
        whole = of_shelf(shelf, shelf.documents)
        return operator.getitem, (whole, slice(documents.start, documents.stop))


def of_shelf(shelf: Shelf, documents: range, removed: Ints | None = None) -> Corpus:
    return Corpus.__new__(Corpus)._hold(shelf, documents, removed)
