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
from croupier.tokens._stream import Stream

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
    __slots__ = ("__dict__", "__weakref__", "_corpora", "_has_mask", "_names", "_options", "_parts",
                 "_starts", "_streams")  # fmt: skip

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
        self._corpora = _check_corpora(corpora, length)
        self._names = list(corpora) if isinstance(corpora, Mapping) else []
        self._has_mask = any(corpus._has_mask for corpus in self._corpora)
        self._options: dict[str, Any] = {"length": length, "seed": seed, "window": window}
        self._options |= {"overlap": overlap, "eos": checks.optional_count("eos", eos)}
        self._streams = [Stream(corpus, seed, window) for corpus in self._corpora]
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
        claims, cut = (
            [],
            {name: self._options[name] for name in ("length", "seed", "window", "overlap")},
        )
        for corpus, (start, stop) in zip(
            self._corpora, itertools.pairwise(self._starts), strict=True
        ):
            paths, count, digest, options, documents = corpus.origin
            if documents:
                digest, options = f"{digest}{documents}", options | {"documents": documents}
            claims.append(
                Claim(start, stop, digest, count, paths, options, cut_of(corpus.num_tokens, **cut))
            )
        return claims

    def _part(self, corpus: Corpus, claim: Claim) -> Order:
        first, count, shelf = corpus._documents.start, len(corpus), corpus._shelf
        sampled = [first + count * at // _SAMPLED for at in range(1, _SAMPLED)]
        offsets = [
            each - corpus._start for each in together(shelf.offset, sampled, shelf.is_remote)
        ]
        options = {name: value for name, value in self._options.items() if name != "eos"}
        return with_claims(
            part(count, corpus.num_tokens, offsets, start=claim.start, **options), [claim]
        )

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
        item = {"input_ids": tokens, "position_ids": count_up(pieces, tokens, self._options["eos"])}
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

    def indices_of(self, document: int, number: int, *, corpus: int = 0) -> list[int]:
        """The sequences that hold any of a document in that pass over its corpus."""
        own, (first, stop) = self._corpora[corpus], self._starts[corpus : corpus + 2]
        length, window, overlap = map(self._options.__getitem__, ("length", "window", "overlap"))
        near = (
            max(own._check(document) - window, own._documents.start),
            min(own._check(document) + window, own._documents.stop),
        )
        token, end = (
            number * own.num_tokens + own._shelf.offset(each) - own._start for each in near
        )
        found: list[int] = []
        for other, _, size, _ in self._streams[corpus].pieces(token, end):
            if other == document:
                found += range(max(token - overlap, 0) // length, (token + size - 1) // length + 1)
            token += size
        return [k // (stop - first) * STRIDE + first + k % (stop - first) for k in found]

    def _locate(self, index: SupportsIndex) -> tuple[int, list[Piece]]:
        epoch, place = divmod(checks.integer("index", index), STRIDE)
        starts, length = self._starts, self._options["length"]
        if not (0 <= epoch < EPOCHS and place < starts[-1]):
            raise IndexError(
                f"index {index} is no sequence's: it must be epoch × 2**40 + a place below "
                f"{starts[-1]:,}, with an epoch below 2**22; draw it from this dataset's parts"
            )
        number = bisect_right(starts, place) - 1
        start = (epoch * (starts[number + 1] - starts[number]) + place - starts[number]) * length
        return number, self._streams[number].pieces(
            start, start + length + self._options["overlap"]
        )

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self._options.items())
        return f"Sequences({self.corpora}, {options.removesuffix(', eos=None')})"

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"corpora": self.corpora, **self._options}, vars(self)

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        arguments, attributes = state
        Sequences.__init__(self, **arguments)
        vars(self).update(attributes)


def _check_corpora(corpora: Corpora, length: int) -> list[Corpus]:
    named: dict[str, Any] = {"corpora": corpora}
    is_data = isinstance(corpora, str) or hasattr(corpora, "__array__")  # maybe too long to list
    if isinstance(corpora, Mapping):
        named = {f"corpora[{name!r}]": each for name, each in corpora.items()}
    elif isinstance(corpora, Iterable) and not is_data:
        listed = checks.listed("corpora", corpora)
        named = {f"corpora[{at}]": each for at, each in enumerate(listed)}
    if not named:
        raise ValueError("corpora is empty; give at least one")
    for name, corpus in named.items():
        checks.instance(name, corpus, Corpus, "use tokens.read(paths) or tokens.Corpus(array)")
        if corpus.num_tokens < length:
            raise ValueError(
                f"{name} has {corpus.num_tokens:,} tokens, too few for one sequence of length "
                f"{length:,}; lower length, or give it more documents"
            )
    return list(named.values())
