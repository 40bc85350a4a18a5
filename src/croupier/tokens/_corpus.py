"""Documents of tokens, and ranges of them."""

from __future__ import annotations

import operator

from croupier._base import checks
from croupier._base.arrays import ArrayLike
from croupier.tokens._shards import Arrays
from croupier.tokens._shelf import Recipe, Shelf


class Corpus:
    """Documents laid end to end: document `d` is `tokens[offsets[d]:offsets[d + 1]]`.

    `len(corpus)` counts the documents, and `corpus[a:b]` is a corpus of those. The arrays are kept
    by reference and never read whole, so they must not change, and are checked as they are read.
    They are pickled with the corpus, even a memory map; `read` opens files without that.

    Args:
        tokens: A flat array of integers.
        offsets: Each document's start, from 0, and then `len(tokens)`. Without them, the tokens
            are one document.
    """

    __module__ = "croupier.tokens"  # the name that pickles hold

    def __init__(self, tokens: ArrayLike, offsets: ArrayLike | None = None) -> None:
        shard = Arrays(tokens, offsets)
        recipe = Corpus, (shard.values, shard.bounds)
        self._hold(Shelf([(shard.documents, shard.tokens)], lambda _: shard, recipe))

    @classmethod
    def _of(cls, shelf: Shelf, documents: range | None = None) -> Corpus:
        corpus = cls.__new__(cls)
        corpus._hold(shelf, documents)
        return corpus

    def _hold(self, shelf: Shelf, documents: range | None = None) -> None:
        documents = shelf.documents if documents is None else documents
        self._shelf, self._documents = shelf, documents
        self._start, self._stop = shelf.offset(documents.start), shelf.offset(documents.stop)
        if self._stop < self._start:
            raise shelf.disorder(documents.start, documents.stop)

    @property
    def num_tokens(self) -> int:
        """The tokens in all its documents."""
        return self._stop - self._start

    def __len__(self) -> int:
        return len(self._documents)

    def __getitem__(self, documents: slice) -> Corpus:
        """A corpus of these documents, such as a validation split. Nothing is copied."""
        if not isinstance(documents, slice) or documents.step not in (None, 1):
            raise TypeError(
                f"a corpus takes a slice of neighbours, as in corpus[a:b]; "
                f"got {checks.show(documents)}"
            )
        first, stop, _ = documents.indices(len(self))
        return Corpus._of(self._shelf, self._documents[first : max(first, stop)])

    def __repr__(self) -> str:
        return describe(len(self), self.num_tokens)

    def __reduce__(self) -> Recipe:
        shelf, documents = self._shelf, self._documents
        if documents == shelf.documents:
            return shelf.recipe
        return operator.getitem, (Corpus._of(shelf), slice(documents.start, documents.stop))


def describe(documents: int, tokens: int) -> str:
    return f"<{tokens:,} tokens in {documents:,} document{'s' * (documents != 1)}>"
