"""Reading a rank's blocks of a `Shards` in its own process: each once, and ahead of need."""

import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from operator import length_hint
from typing import Any, TypeAlias

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from croupier._base.arrays import Ints
from croupier._base.samples import in_chunks
from croupier.sampler.passes import Handover
from croupier.sampler.reading import reading

Held: TypeAlias = dict[int, Future[Any]]  # blocks that are read, or being read
View: TypeAlias = tuple[Any, Callable[[Ints], Ints]]  # a `Shards`, and the rows of given indices
_AHEAD = 32  # blocks, and as many again as are open, since equal ones all end together


def shards_in(dataset: Any) -> View | None:
    """Its largest. A wrapper of the same length is taken to keep the indices; if it does not, it
    still gets the rows that it asks for, since rows are held by their own numbers."""
    if hasattr(type(dataset), "holding"):
        return dataset, np.asarray
    if isinstance(dataset, Subset) and (view := shards_in(dataset.dataset)):
        return view[0], lambda at: view[1](np.array([dataset.indices[i] for i in at], np.int64))
    if isinstance(dataset, ConcatDataset):
        sizes = [length_hint(each) * hasattr(type(each), "holding") for each in dataset.datasets]
        start = [0, *dataset.cumulative_sizes][part := int(np.argmax(sizes))]
        return (dataset.datasets[part], lambda at: at - start) if any(sizes) else None
    for data in getattr(dataset, "__dict__", {}).values():
        if hasattr(type(data), "holding") and length_hint(dataset, len(data)) == len(data):
            return data, np.asarray
    return None


class Blocks:
    """It looks far ahead in the steps, and drops a block once it sees no more use for it.
    If memory runs short, the one that is needed last gives way."""

    def __init__(self, view: View, steps: Handover, memory: int, spare: Held) -> None:
        """It takes over the `spare` blocks, and leaves its own there for the steps of a replan."""
        (self._data, self._rows_of), self._steps, self._memory = view, steps, memory
        self._held: Held = {block: spare.pop(block) for block in [*spare]}
        self._starts, self._spare = np.array(self._data.block_starts), spare
        self._uses: dict[int, deque[int]] = {}  # the steps in sight that need each block
        self._coming = OrderedDict[int, None]()  # those yet to be asked for, in the order of need
        self._open: dict[int, Any] = {}  # the rows of those that have been drawn from

    def __iter__(self) -> Generator[tuple[Any, dict[int, Any]], None, None]:
        """Each step, and its rows by number. One that is to be read by itself is None."""
        data, memory, held = self._data, self._memory, self._held
        sizes = self._checked(self._guess() if data.block_bytes is None else data.block_bytes)
        self._sizes, self._used = sizes.tolist(), int(sizes[[*held]].sum())
        # An open block is needed again before the rank has drawn as much as it can hold.
        horizon = memory * len(data) // int(sizes.sum()) if sizes.any() else 0
        horizon = min(horizon, max(2**18 // self._steps.deal.world_size, 2**14))
        fit = memory // int(4 * sizes.max() or 1) + 1  # decoding takes memory of its own
        self._pool = ThreadPoolExecutor(min(fit, _AHEAD if data.is_remote else 4), "croupier")
        try:
            for number, (step, rows) in enumerate(self._sighted(horizon)):
                for block in () if number else held.keys() - self._uses.keys():
                    self._drop(block)
                yield step, self._take(rows)
        finally:
            self._pool.shutdown(cancel_futures=True)
            self._open, self._held = {}, {}
            for block, read in held.items():  # a forked worker has reads that will never end
                if read.done() and not (read.cancelled() or read.exception()):
                    self._spare[block] = read

    def _sighted(self, horizon: int) -> Iterator[tuple[Any, Ints]]:
        """Each step and its rows, once the uses of so many later samples are known."""
        sight, seen = deque[tuple[Any, Ints]](), 0
        for number, step in enumerate(self._steps):
            sight.append((step, rows := self._rows_of(_flat(step))))
            seen += len(rows)
            blocks = dict.fromkeys(self._blocks_of(self._own(rows)).tolist())
            for block in filter(self._sizes.__getitem__, blocks):
                if block not in self._uses and block not in self._held:
                    self._coming[block] = None
                self._uses.setdefault(block, deque()).append(number)
            while seen - len(sight[0][1]) > horizon:
                seen -= len(sight[0][1])
                yield sight.popleft()
        yield from sight

    def _own(self, rows: Ints) -> Ints:
        """Less those of a `ConcatDataset`'s other parts."""
        return rows.compress((rows >= 0) & (rows < self._starts[-1]))

    def _blocks_of(self, rows: Any) -> Any:
        return self._starts.searchsorted(rows, side="right") - 1

    def _take(self, rows: Ints) -> dict[int, Any]:
        """Open blocks come first, since some may end and make room."""
        rows, wanted, opened = self._own(rows), defaultdict(list), self._open
        for block, row in zip(self._blocks_of(rows).tolist(), rows.tolist(), strict=True):
            wanted[block].append(row)
        taken = dict.fromkeys(rows.tolist())
        for block in sorted(filter(self._sizes.__getitem__, wanted), key=lambda b: b not in opened):
            if block not in opened:
                self._wait_for(block)
            for row in wanted[block]:
                taken[row] = opened[block][row - self._data.block_starts[block]]
            (uses := self._uses[block]).popleft()
            if not uses:
                del self._uses[block]
                self._drop(block)
        self._ask_ahead()
        return taken

    def _wait_for(self, block: int) -> None:
        if block not in self._held:
            while self._used + self._sizes[block] > self._memory:
                self._drop(max(self._held, key=lambda at: (self._uses[at][0], at)))
            self._ask(block)
        self._ask_ahead()
        self._open[block] = self._held[block].result()

    def _ask_ahead(self) -> None:
        while self._coming and len(self._held) < 2 * len(self._open) + _AHEAD:
            if self._used + self._sizes[block := next(iter(self._coming))] > self._memory:
                return
            self._ask(block)

    def _ask(self, block: int) -> None:
        self._coming.pop(block, None)
        self._held[block] = self._pool.submit(self._data.load, block)
        self._used += self._sizes[block]

    def _drop(self, block: int) -> None:
        self._open.pop(block, None)
        self._held.pop(block).exception()  # which waits, if it is still being read
        self._used -= self._sizes[block]

    def _guess(self) -> Any:
        """Each block's bytes, from some rows of rank 0's first, so that all ranks guess alike."""
        first = self._rows_of(_flat(self._steps.deal.step(self._steps.first, 0)))[0]
        block, counts = int(self._blocks_of(first % len(self._data))), np.diff(self._starts)
        if block not in self._held:
            rows, self._held[block] = self._data.load(block), Future()
            self._held[block].set_result(rows)
        rows = self._held[block].result()
        some = [rows[at] for at in range(0, counts[block], counts[block] // 16 + 1)]
        return counts * (_bytes(some) // len(some))

    def _checked(self, sizes: Ints) -> Ints:
        """With 0 for blocks whose rows are to be read singly. All ranks come to the same end."""
        data, deal, memory = self._data, self._steps.deal, self._memory
        if sizes.sum() <= memory:
            return sizes
        found = reading(deal, self._steps.first, self._starts, sizes, self._rows_of)
        if max(sizes.max(), found.memory) <= memory and found.used > 1 / 32:
            return sizes
        if any(is_seekable := [*map(data.is_seekable, range(len(sizes)))]):
            sizes = np.where(is_seekable, 0, sizes)
            found = reading(deal, self._steps.first, self._starts, sizes, self._rows_of)
        for piece in in_chunks(deal.plan.samples()) if sizes.max() > memory else ():
            rows = self._own(self._rows_of(piece))
            for row in rows[sizes[self._blocks_of(rows)] > memory]:
                raise ValueError(
                    f"memory is {memory:,}, but a block of {data.locate(row)[0]} takes "
                    f"{sizes[self._blocks_of(row)]:,} bytes; raise memory, or write smaller blocks"
                )
        if found.memory > memory:
            raise ValueError(
                f"memory is {memory:,}, but this plan has {found.memory:,} bytes of blocks open on "
                "a rank, and would read them again and again; shuffle with data.shuffle, give that "
                "fewer lanes, or raise memory"
            )
        return sizes


def _bytes(value: Any) -> int:
    parts = value.values() if isinstance(value, dict) else value
    own = getattr(value, "nbytes", 0) or sys.getsizeof(value)
    return own + (sum(map(_bytes, parts)) if isinstance(value, dict | list | tuple) else 0)


def _flat(step: Any) -> Ints:
    is_nested = isinstance(step, list) and isinstance(step[0], list)
    return np.array([*chain(*step)] if is_nested else step, np.int64, ndmin=1)
