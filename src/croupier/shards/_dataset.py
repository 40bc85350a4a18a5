"""Rows that are read a block at a time."""

import copy
import functools
import itertools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Ints
from croupier._base.claims import Claim, Claimed
from croupier._files.index import digest
from croupier._files.store import together
from croupier.orders.sources import indices

Transform: TypeAlias = Callable[[Any], Any] | None


class Shards(Claimed):
    """A dataset of rows that lie in blocks, in any store. `read` makes one from files.

    Args:
        sizes: Each block's rows.
        load: `load(block)` returns that block's rows. Threads may call it at the same time.
        transform: Turns a row into an item.
    """

    __module__ = "croupier.shards"  # the name that pickles hold
    block_bytes: Ints | None = None  # what each block takes in memory, if that is known
    is_remote = False
    _most_cached = 8

    def __init__(
        self, sizes: ArrayLike, load: Callable[[int], Iterable[Any]], *, transform: Transform = None
    ) -> None:
        for name, function in {"load": load, "transform": transform or len}.items():
            if not callable(function):
                raise TypeError(f"{name} must be a function, got {checks.show(function)}")
        self._load, self.transform = load, transform
        self.block_starts = [0, *itertools.accumulate(arrays.counts("sizes", sizes).tolist())]
        checks.count("the sum of sizes", self.block_starts[-1])

    @property
    def parts(self) -> Any:
        """For each source, its rows in stored order: a dict if they have names, or else a list."""
        return [indices(self)]

    def claims(self) -> list[Claim]:
        return [Claim(0, len(self), digest(self.block_starts), 0, None, {}, {})]

    def locate(self, index: SupportsIndex) -> tuple[Any, int]:
        """A row's file, or its block if there are no files, and its number there."""
        if not 0 <= (row := checks.integer("index", index)) < len(self):
            raise IndexError(f"index must be from 0 to {len(self) - 1:,}, got {row}")
        block = bisect_right(self.block_starts, row) - 1
        return block, row - self.block_starts[block]

    def column(self, name: str) -> NDArray[Any]:
        """One column of the rows as stored, for lengths, labels or keys.

        From files, it reads as little else as the format allows, and `index` keeps it. In a tar,
        it is `"__key__"`, a member's text, or a field of a `.json`, as in `"json.duration"`.
        """
        blocks = range(len(self.block_starts) - 1)
        return np.array([row[name] for block in blocks for row in self.load(block)])

    def load(self, block: int) -> Sequence[Any]:
        """A block's rows, by their number in it, before `finish`. It keeps nothing."""
        rows, size = (
            list(self._load(block)),
            self.block_starts[block + 1] - self.block_starts[block],
        )
        if len(rows) != size:
            raise ValueError(f"load({block}) gave {len(rows):,} rows, but sizes says {size:,}")
        return rows

    def take(self, block: int, rows: list[int]) -> list[Any]:
        """These rows of a block, as stored, for a caller that holds no blocks."""
        loaded = self._cached(block)
        return [loaded[row] for row in rows]

    def finish(self, row: Any) -> Any:
        """The item. A transform may change its row, which a block may still hold."""
        return self.transform(copy.copy(row)) if self.transform else copy.copy(row)

    def __len__(self) -> int:
        return self.block_starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Any:
        block, row = Shards.locate(self, index)
        return self.finish(self.take(block, [row])[0])

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        if type(self).__getitem__ is not Shards.__getitem__:
            return [self[index] for index in indices]
        places, by_block = [Shards.locate(self, index) for index in indices], defaultdict(list)
        for block, row in places:
            by_block[block].append(row)
        at_once = self.is_remote and all(map(self.is_seekable, by_block))
        found = together(lambda block: iter(self.take(block, by_block[block])), by_block, at_once)
        taken = dict(zip(by_block, found, strict=True))
        return [self.finish(next(taken[block])) for block, _ in places]

    def is_seekable(self, block: int) -> bool:
        """Whether `take` reads no more than its rows."""
        return False

    @functools.cached_property
    def _cached(self) -> Callable[[int], Sequence[Any]]:
        return functools.lru_cache(self._most_cached)(self.load)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_cached"}

    def __repr__(self) -> str:
        return f"<{len(self):,} rows in {len(self.block_starts) - 1:,} blocks>"
