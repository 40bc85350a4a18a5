"""Rows that are read a block at a time."""

import contextlib
import copy
import functools
import itertools
import operator
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Ints
from croupier._base.claims import Claim, Claimed, require_dataset
from croupier._base.seeds import Seed
from croupier._files.index import digest
from croupier._files.store import together
from croupier.orders.lanes import Stored, in_lanes, power_of_two, text_of
from croupier.orders.sources import indices
from croupier.public import Order, order_of, with_claims

Transform: TypeAlias = Callable[[Any], Any] | None
_FIXED = {bytes, str, int, float}
_held: ContextVar[tuple[object, Any]] = ContextVar("held", default=(None, ()))


class Shards(Claimed):
    """A dataset of rows that lie in blocks, in any store. `read` makes one from files.

    Args:
        sizes: Each block's rows.
        load: `load(block)` returns that block's rows. Threads may call it at the same time.
        transform: Turns a row into an item.
    """

    __module__ = "croupier.shards"  # the name that pickles hold
    block_bytes: Ints | None = None  # what each block takes in memory, if that is known
    is_remote = True  # as far as is known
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

    def shuffle(
        self,
        order: Order | None = None,
        *,
        seed: Seed = 0,
        lanes: int | None = None,
        window: int = 1,
    ) -> Order:
        """A shuffle in lanes, in which a job reads each block about once, on any number of ranks.

        Lanes cut the rows, as stored, into equal stretches. Each goes through its blocks in random
        order and shuffles their rows, and the lanes take turns.

        Args:
            order: The rows, if not all: a fixed order, such as a part, or one from `where`.
            seed: As for `Order.shuffle`.
            lanes: By default the largest power of two up to 256 that leaves each lane four blocks,
                and keeps the open blocks under 2 GiB, which the dataset's sources share equally.
            window: How many blocks a lane has open at a time.
        """
        order, starts = indices(self) if order is None else order, np.array(self.block_starts)
        checks.instance("order", order, Order, "give one of data.parts, and a seed as seed=")
        rows = Stored(source := order_of("order", order))
        require_dataset(source.facts.claims, self)
        if (before := rows.before(starts))[-1] < source.size:
            raise ValueError(f"order draws index {rows.at(before[-1])}, but the data is {self}")
        # It knows only the sources and the span of blocks that it draws from, so more may be added.
        claims = [it for it in self.claims() if np.ptp(rows.before(np.array([it.start, it.stop])))]
        sizes, used = np.diff(starts), np.flatnonzero(np.diff(before))
        span = np.flatnonzero((before[1:] > 0) & (before[:-1] < source.size) & (sizes > 0))
        most_lanes, row_bytes = min(len(used) // 4, 256), ""
        if self.block_bytes is not None:
            row_bytes = text_of(-(-self.block_bytes[span] // sizes[span]))
            totals = np.sort(self.block_bytes[used])[::-1].cumsum()  # of the largest blocks
            if (fit := int((totals * len(self.claims()) < 2**31 * len(claims)).sum())) < len(used):
                most_lanes = min(most_lanes, fit // checks.count("window", window, least=1))
        lanes = power_of_two(most_lanes) if lanes is None else lanes
        blocks = int(starts[span[:1]].sum()), text_of(sizes[span])
        made = in_lanes(order, *blocks, seed=seed, lanes=lanes, window=window, row_bytes=row_bytes)
        return with_claims(made, claims)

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
        """A block's rows, by their number in it, before `transform`. It keeps nothing."""
        rows, (start, stop) = list(self._load(block)), self.block_starts[block : block + 2]
        if len(rows) != (size := stop - start):
            raise ValueError(f"load({block}) gave {len(rows):,} rows, but sizes says {size:,}")
        return rows

    def take(self, block: int, rows: list[int]) -> list[Any]:
        """These rows of a block, as stored, for a caller that holds no blocks."""
        loaded = self._cached(block)
        return [loaded[row] for row in rows]

    def __len__(self) -> int:
        return self.block_starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Any:
        owner, rows = _held.get()
        is_held = owner is self and (index := operator.index(index)) in rows
        row = rows[index] if is_held else self._rows([index])[0]
        return self.transform(_fresh(row)) if self.transform else _fresh(row)

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        (owner, held), indices = _held.get(), [*map(operator.index, indices)]
        with self.holding({index: held.get(index) if owner is self else None for index in indices}):
            return [self[index] for index in indices]

    @contextlib.contextmanager
    def holding(self, rows: dict[int, Any]) -> Iterator[None]:
        # For loaders: meanwhile, these rows are not read again. It reads those that are None.
        lacking = [index for index, row in rows.items() if row is None]
        token = _held.set((self, rows | dict(zip(lacking, self._rows(lacking), strict=True))))
        try:
            yield
        finally:
            _held.reset(token)

    def _rows(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        places, by_block = [Shards.locate(self, index) for index in indices], defaultdict(list)
        for block, row in places:
            by_block[block].append(row)
        at_once = self.is_remote and len(by_block) > 1 and all(map(self.is_seekable, by_block))
        found = together(lambda block: iter(self.take(block, by_block[block])), by_block, at_once)
        taken = dict(zip(by_block, found, strict=True))
        return [next(taken[block]) for block, _ in places]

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


def _fresh(value: Any) -> Any:
    """A transform may change a row that is drawn again. `deepcopy` is slow for a list of tokens."""
    if type(value) is dict:
        return {key: it if type(it) in _FIXED else _fresh(it) for key, it in value.items()}
    if type(value) is tuple or (type(value) is list and value and type(value[0]) not in _FIXED):
        return type(value)(map(_fresh, value))
    return copy.copy(value)
