"""What a corpus is made of, in files or in arrays."""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Ints
from croupier._files.file import File
from croupier._kernels._tokens import ascends, follow, stretches
from croupier.tokens._formats import Layout, number

# Its document, its start in that, its size, and its place among all the tokens.
Piece: TypeAlias = tuple[int, int, int, int]

_INT64 = np.dtype("<i8")
_GAP = 2**18  # tokens that are cheaper to fetch and drop than one more request is


class Shard(ABC):
    """Documents laid end to end. Its offsets run from 0 to `tokens`."""

    documents: int
    tokens: int
    tokens_name: str  # what an error calls each
    offsets_name: str

    def offset(self, document: int) -> int:
        """One offset, unchecked, to guide a search."""
        return int(self._offsets(document, document)[0])

    def offsets(self, first: int, last: int) -> Ints:
        """Those of the documents from `first` to `last`, which may be the one after the end."""
        found = self._offsets(first, last)
        if not ascends(found, self.tokens):
            raise self.disorder(first, last)
        return found

    def read(self, pieces: list[Piece], start: int) -> Ints:
        """The tokens of these pieces, in whose places this shard begins at `start`."""
        stored = self._read(pieces, start)
        tokens = stored.astype(np.int64)
        if (stored.dtype.kind == "i" or stored.itemsize == 8) and tokens[tokens.argmin()] < 0:
            raise ValueError(
                f"{self.tokens_name} holds the token {stored[tokens.argmin()]}, but tokens must "
                f"be from 0 to 2**63 - 1; see whether {stored.dtype} is the right dtype"
            )
        return tokens

    def flags(self, pieces: list[Piece], start: int) -> NDArray[np.uint8]:
        """One for each of those tokens, 0 for no loss."""
        return np.ones(sum(piece[2] for piece in pieces), np.uint8)

    def disorder(self, first: int, last: int) -> ValueError:
        return ValueError(
            f"{self.offsets_name} is damaged: between documents {first:,} and {last:,}, the "
            "offsets run backwards or miss the tokens"
        )

    @abstractmethod
    def _offsets(self, first: int, last: int) -> Ints: ...

    @abstractmethod
    def _read(self, pieces: list[Piece], start: int) -> NDArray[Any]: ...


class Stored(Shard):
    def __init__(self, layout: Layout, file: File, index: File | None, mask: File | None) -> None:
        self._layout, self._file, self._index, self._mask = layout, file, index or file, mask
        self._dtype = np.dtype(layout.dtype)
        self._tables = layout.rows, layout.starts, layout.shift, layout.firsts
        self.documents, self.tokens = layout.documents, layout.tokens
        self.tokens_name, self.offsets_name = file.path, self._index.path

    def offset(self, document: int) -> int:
        rows, starts, shift, firsts = self._tables
        row = document if firsts is None else number(self._index, firsts + 8 * document)
        if starts is None or not 0 < row < rows:
            return self.tokens if row else 0
        return number(self._index, starts + 8 * row) >> shift

    def _offsets(self, first: int, last: int) -> Ints:
        count, starts, shift, firsts = self._tables
        if starts is None:
            return np.array([0, self.tokens][first : last + 1], np.int64)
        if firsts is None:
            rows = np.arange(first, last + 1, dtype=np.int64)
        else:
            data = self._index.peek((8 * (last - first + 1), firsts + 8 * first))
            if not ascends(rows := np.frombuffer(data, _INT64), count):
                raise self.disorder(first, last)
        # Some formats do not list the first start, and some not the end.
        low, high = rows.item(0), rows.item(-1)
        size = 8 * max(min(high, count - 1) - (low or 1) + 1, 0)
        data = bytes(8 * (low == 0)) + self._index.peek((size, starts + 8 * (low or 1)))
        data += (self.tokens << shift).to_bytes(8, "little") * (high == count)
        if (found := follow(rows, np.frombuffer(data, _INT64), shift)) is None:
            raise self.disorder(first, last)
        return found

    def _read(self, pieces: list[Piece], start: int) -> NDArray[Any]:
        width, bias = self._dtype.itemsize, self._layout.bias
        reads = stretches(pieces, start, width, self._layout.origin)
        stored = np.frombuffer(self._file.read(*reads, gap=_GAP * width), self._dtype)
        return stored.astype(np.int64) - bias if bias else stored

    def flags(self, pieces: list[Piece], start: int) -> NDArray[np.uint8]:
        if not (mask := self._mask):
            return super().flags(pieces, start)
        reads = stretches(pieces, start, 1, mask.size - self.tokens)
        return np.frombuffer(mask.read(*reads, gap=_GAP), np.uint8)


class Arrays(Shard):
    """Only ever sliced, so that an array on disk stays there."""

    tokens_name, offsets_name = "tokens", "offsets"

    def __init__(self, tokens: ArrayLike, offsets: ArrayLike | None) -> None:
        self.values = _sliceable("tokens", tokens)
        self.tokens = checks.count("the number of tokens", len(tokens))
        self.bounds = _sliceable("offsets", [0, self.tokens] if offsets is None else offsets)
        self.documents = len(self.bounds) - 1
        ends = (self.offset(0), self.offset(self.documents)) if self.documents >= 0 else None
        if ends != (0, self.tokens):
            found = f"they run from {ends[0]:,} to {ends[1]:,}" if ends else "there are none"
            raise ValueError(
                f"offsets must run from 0 to the number of tokens, {self.tokens:,}, but {found}; "
                "give each document's start and then the last one's end, and take a part of a "
                "corpus with corpus[a:b]"
            )

    def _offsets(self, first: int, last: int) -> Ints:
        return np.array(_slice("offsets", self.bounds, first, last + 1), np.int64)

    def _read(self, pieces: list[Piece], start: int) -> NDArray[Any]:
        reads = stretches(pieces, start, 1, 0)
        return np.concatenate([_slice("tokens", self.values, at, at + size) for size, at in reads])


def of_lists(column: Any) -> list[Arrays]:
    """An Arrow column with a list for each document. No token is copied."""
    if column.null_count:
        raise ValueError(f"tokens lacks {column.null_count:,} documents; use tokens.drop_null()")
    return [
        Arrays(chunk.flatten(), np.append(0, np.cumsum(chunk.value_lengths(), dtype=np.int64)))
        for chunk in getattr(column, "chunks", [column])
    ]


def _sliceable(name: str, values: ArrayLike) -> ArrayLike:
    if not checks.is_many(values) or isinstance(values, set | frozenset | dict):
        raise TypeError(
            f"{name} must be an array, got {checks.show(values)}; tokens.read opens files"
        )
    if isinstance(values, list | tuple):
        return arrays.counts(name, values)
    if isinstance(values, np.memmap):  # which is slower to slice than a plain view of it
        values = np.asarray(values)
    if len(values):
        _slice(name, values, 0, 1)
    return values


def _slice(name: str, values: ArrayLike, start: int, stop: int) -> NDArray[Any]:
    part = values[start:stop]
    array = np.asarray(part)
    if array.dtype.kind not in "iu" or np.ma.is_masked(part):
        raise TypeError(
            f"{name} must hold integers, with none missing, but {name}[{start}:{stop}] is "
            f"{checks.show(part.tolist() if isinstance(part, np.ndarray) else array.tolist())}"
        )
    if array.shape != (stop - start,):
        raise ValueError(
            f"{name} must be flat and must not change, but {name}[{start}:{stop}] has the shape "
            f"{array.shape}"
        )
    return array
