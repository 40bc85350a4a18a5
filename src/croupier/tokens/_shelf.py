"""Shards laid end to end, with their documents and tokens numbered straight through."""

import functools
import itertools
from bisect import bisect_right
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from croupier._base import checks
from croupier._base.arrays import Ints
from croupier._base.claims import Claim
from croupier.tokens._shards import Piece, Shard

Recipe: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]

_GRID = 2048  # searches probe at multiples of this many documents, so that they share probes


class Shelf:
    """It asks `shard` only for those that it reads.

    `sizes` has each shard's documents and tokens. A corpus of all pickles as `recipe`.
    """

    is_remote = has_masks = False

    def __init__(
        self,
        sizes: list[tuple[int, int]],
        shard: Callable[[int], Shard],
        recipe: Recipe,
        origin: Callable[[], Claim],
    ) -> None:
        self._shard, self.recipe, self.origin = shard, recipe, functools.cache(origin)
        self._probe = functools.lru_cache(2**14)(lambda shard, document: shard.offset(document))
        self._firsts = [0, *itertools.accumulate(documents for documents, _ in sizes)]
        self._starts = [0, *itertools.accumulate(tokens for _, tokens in sizes)]
        self.documents = range(self._firsts[-1])
        checks.count("the number of tokens", self._starts[-1])
        # A run of files without documents would otherwise visit each of them.
        is_plain = all(documents == 1 for documents, _ in sizes)
        self._known = np.array(self._starts, np.int64) if is_plain else None

    def offset(self, document: int) -> int:
        return int(self.offsets(document, document)[0])

    def offsets(self, first: int, last: int) -> Ints:
        """Those of the documents from `first` to `last`, which may be the one after the end."""
        if self._known is not None:
            return self._known[first : last + 1]
        found = []
        while first <= last:
            at = bisect_right(self._firsts, first) - 1
            base, start = self._firsts[at], self._starts[at]
            if first == last == base:  # which opens no file, and may be the end of all
                found.append(np.array([start], np.int64))
                break
            stop = min(last, self._firsts[at + 1] - 1)
            own = self._shard(at).offsets(first - base, stop - base)
            found.append(own + start if start else own)
            first = stop + 1
        return found[0] if len(found) == 1 else np.concatenate(found)

    def find(self, token: int, within: range, block: int, lead: int) -> tuple[int, Ints]:
        """The first document and the offsets of the block that holds this token.

        The documents `within` are cut into blocks, of which the first is `lead` short. Offsets
        grow almost evenly, so the search interpolates; it bisects in turn if that does not end it.
        """
        at = bisect_right(self._starts, token) - 1
        shard, base, start = self._shard(at), self._firsts[at], self._starts[at]
        low, high, below, above = base, self._firsts[at + 1], start, self._starts[at + 1]
        turn, known = 0, low
        while low < high:
            turn += 1
            if turn > 4 and turn % 2:
                guess, is_near = (low + high) // 2, high - low <= block
            else:
                guess = low + (token - below) * (high - low) // (above - below)
                is_near = abs(guess - known) <= 2 * block
            if is_near and guess in within:
                first = guess - (guess - within.start + lead) % block
                first, last = max(first, within.start), min(first + block, within.stop)
                offsets = self.offsets(first, last)
                if token < (offset := offsets.item(0)):
                    known = first
                elif token >= (offset := offsets.item(-1)):
                    known = last
                else:
                    return first, offsets
            else:
                mark = round(guess / _GRID) * _GRID
                known = mark if low < mark < high else max(guess, low + 1)
                offset = start + self._probe(shard, known - base)
            if not (low < known < high and below <= offset <= above):
                break
            if offset <= token:
                low, below = known, offset
            else:
                high, above = known, offset
        raise shard.disorder(low - base, high - base)

    def read(self, pieces: list[Piece], what: str = "read") -> NDArray[Any]:
        """The pieces' tokens, or their `"flags"`. Each shard is asked once."""
        homes = [0]
        if len(self._starts) > 2:
            homes = [bisect_right(self._starts, piece[3]) - 1 for piece in pieces]
        if (at := min(homes)) == max(homes):
            found: NDArray[Any] = getattr(self._shard(at), what)(pieces, self._starts[at])
            return found
        by_shard: dict[int, list[Piece]] = {at: [] for at in sorted(homes)}
        for at, piece in zip(homes, pieces, strict=True):
            by_shard[at].append(piece)
        joined = np.concatenate([self.read(own, what) for own in by_shard.values()])
        found, sizes = np.empty_like(joined), [piece[2] for piece in pieces]
        found[np.repeat(homes, sizes).argsort(kind="stable")] = joined
        return found

    def place(self, document: int) -> tuple[Shard, int]:
        """Its shard, and its number there."""
        at = bisect_right(self._firsts, document) - 1
        return self._shard(at), document - self._firsts[at]
