"""The dataset of sequences. An index alone says what to read, so a worker needs no epoch."""

import itertools
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex, TypeAlias

from croupier._base import checks, seeds
from croupier._base.arrays import Ints
from croupier._base.claims import Claim, Claimed
from croupier._base.seeds import Seed
from croupier._files.store import together
from croupier._kernels._tokens import count_up
from croupier.orders.streams import EPOCHS, STRIDE, cut_of, part
from croupier.public import Order, with_claims
from croupier.tokens._corpus import Corpus
from croupier.tokens._shards import Piece

Corpora: TypeAlias = Corpus | Iterable[Corpus] | Mapping[str, Corpus]

_SAMPLED = 32  # the stretches whose ends stand for all offsets; fingerprints rest on it


class Sequences(Claimed):
    """A dataset of sequences, cut from each corpus's endless stream of passes.

    Sequence `k` of a corpus is its stream from token `k × length` on, and each epoch holds the next
    `num_tokens // length` of them. The `j`-th of epoch `e` has the index `e × 2**40 + start + j`,
    where `start` counts one epoch of the corpora before it. `len(data)` counts one epoch of all.

    Args:
        corpora: A `Corpus`, or a list of them, or a dict of them by name.
        length: The tokens from one sequence's start to the next one's.
        seed: An int or a tuple of ints, the same on all ranks.
        window: Each pass shuffles the documents within runs of this many neighbours, whose bounds
            move with the pass. 1 shuffles nothing.
        overlap: Tokens more that each sequence takes from the next; 1 where the training loop
            cuts both inputs and labels from it.
        eos: Positions also restart after this token, for files that hold no documents.
    """

    __module__ = "croupier.tokens"  # the name that pickles hold
    # This leaves `__dict__` to the attributes of a subclass, which are pickled as they are.
    __slots__ = ("__dict__", "__weakref__", "_corpora", "_cut", "_eos", "_has_mask", "_names",
                 "_parts", "_starts")  # fmt: skip

    def __init__(
        self,
        corpora: Corpora,
        length: int,
        *,
        seed: Seed = 0,
        window: int = 1024,
        overlap: int = 0,
        eos: int | None = None,
    ) -> None:
        length = checks.count("length", length, least=1, most=checks.MAX_HELD)
        overlap = checks.count("overlap", overlap, most=checks.MAX_HELD - length)
        seed, window = seeds.check_seed(seed), checks.count("window", window, least=1)
        self._names, self._corpora = _check_corpora(corpora, length)
        self._has_mask = any(corpus._has_mask for corpus in self._corpora)
        self._cut: Any = {"length": length, "seed": seed, "window": window, "overlap": overlap}
        self._eos = checks.optional_count("eos", eos)
        sizes = (corpus.num_tokens // length for corpus in self._corpora)
        self._starts = [0, *itertools.accumulate(sizes)]
        if self._starts[-1] > STRIDE:
            raise ValueError(
                f"the corpora hold {self._starts[-1]:,} sequences of length {length:,}, "
                "but at most 2**40 can be numbered; raise length, or take fewer documents"
            )
        self._parts: list[Order] = []

    @property
    def corpora(self) -> list[Corpus] | dict[str, Corpus]:
        return self._named(self._corpora)

    @property
    def parts(self) -> Any:
        """For each corpus, the order of its sequences in the stream. Shuffle each, and mix them.

        They are a dict if the corpora are. Their indices cannot look up `lengths` or `groups`.
        """
        if not self._parts:  # which reads from many files, and no worker needs
            self._parts = list(map(self._part, self._corpora, self.claims()))
        return self._named(self._parts)

    def claims(self) -> list[Claim]:
        return list(map(self._claim, self._corpora, self._starts, self._starts[1:]))

    def _claim(self, corpus: Corpus, start: int, stop: int) -> Claim:
        claim, own = corpus._shelf.origin(), corpus._documents
        if own != corpus._shelf.documents:
            ends = [own.start, own.stop]
            options = claim.options | {"documents": ends}
            claim = claim._replace(digest=f"{claim.digest}{ends}", options=options)
        return claim._replace(start=start, stop=stop, cut=cut_of(corpus.num_tokens, **self._cut))

    def _part(self, corpus: Corpus, claim: Claim) -> Order:
        first, count, shelf = corpus._documents.start, len(corpus), corpus._shelf
        sampled = [first + count * at // _SAMPLED for at in range(1, _SAMPLED)]
        offsets = [at - corpus._start for at in together(shelf.offset, sampled, shelf.is_remote)]
        order = part(count, corpus.num_tokens, offsets, start=claim.start, **self._cut)
        return with_claims(order, [claim])

    def _named(self, values: list[Any]) -> list[Any] | dict[str, Any]:
        return dict(zip(self._names, values, strict=True)) if self._names else list(values)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: SupportsIndex) -> dict[str, Ints]:
        """`input_ids`, of `length + overlap` tokens, and `position_ids`, from 0 in each piece.

        If any corpus has a mask, also `labels`: the `input_ids`, with −100 where masked.
        """
        number, pieces = self._locate(index)
        corpus = self._corpora[number]
        tokens = corpus._shelf.read(pieces)
        item = {"input_ids": tokens, "position_ids": count_up(pieces, tokens, self._eos)}
        if self._has_mask:
            item["labels"] = corpus._mask(pieces, tokens)
        return item

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[dict[str, Ints]]:
        """Those at URLs are fetched together, unless that would run a subclass in threads."""
        is_own = type(self).__getitem__ is Sequences.__getitem__
        is_remote = any(corpus._shelf.is_remote for corpus in self._corpora)
        return together(self.__getitem__, indices, is_own and is_remote)

    def spans(self, index: SupportsIndex) -> tuple[int | str, list[tuple[int, int, int]]]:
        """The corpus's number or name, and each piece's `(document, start, stop)`.

        `start` and `stop` count within the document. An empty document gives no piece.
        """
        number, pieces = self._locate(index)
        spans = [(document, start, start + size) for document, start, size, _ in pieces]
        return self._names[number] if self._names else number, spans

    def _locate(self, index: SupportsIndex) -> tuple[int, list[Piece]]:
        epoch, place = divmod(checks.integer("index", index), STRIDE)
        starts, (length, seed, window, overlap) = self._starts, self._cut.values()
        if not (0 <= epoch < EPOCHS and place < starts[-1]):
            raise IndexError(
                f"index {index} is no sequence's: it must be epoch × 2**40 + a place below "
                f"{starts[-1]:,}, with an epoch below 2**22; draw it from this dataset's parts"
            )
        number = bisect_right(starts, place) - 1
        start = (epoch * (starts[number + 1] - starts[number]) + place - starts[number]) * length
        return number, self._corpora[number]._pieces(start, start + length + overlap, seed, window)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self._cut.items())
        return f"Sequences({self.corpora}{options}{f', eos={self._eos}' * (self._eos is not None)})"

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"corpora": self.corpora, **self._cut, "eos": self._eos}, vars(self)

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        arguments, attributes = state
        Sequences.__init__(self, **arguments)
        vars(self).update(attributes)


def indices_of(data: Sequences, document: int, number: int) -> list[int]:
    """Of a dataset of one corpus: the sequences that hold any of a document in that pass."""
    [corpus], (length, seed, window, overlap) = data._corpora, data._cut.values()
    near = corpus._documents[max(document - window, 0) : document + window]
    shift, found = number * corpus.num_tokens - corpus._start, list[int]()
    token, end = (shift + corpus._shelf.offset(each) for each in (near.start, near.stop))
    for other, _, size, _ in corpus._pieces(token, end, seed, window):
        if other == document:
            found += range(max(token - overlap, 0) // length, (token + size - 1) // length + 1)
        token += size
    return [each // len(data) * STRIDE + each % len(data) for each in found]


def _check_corpora(corpora: Any, length: int) -> tuple[list[str], list[Corpus]]:
    """Their names, if they have any, and themselves."""
    is_data = isinstance(corpora, str) or hasattr(corpora, "__array__")  # maybe too long to list
    is_one = is_data or not isinstance(corpora, Iterable)
    names, named = ([], {"corpora": corpora}) if is_one else checks.named("corpora", corpora)
    if not named:
        raise ValueError("corpora is empty; give at least one")
    for name, corpus in named.items():
        checks.instance(name, corpus, Corpus, "use tokens.read(paths) or tokens.Corpus(array)")
        if corpus.num_tokens < length:
            raise ValueError(
                f"{name} has {corpus.num_tokens:,} tokens, too few for one sequence of length "
                f"{length:,}; lower length, or give it more documents"
            )
    return names, list(named.values())
