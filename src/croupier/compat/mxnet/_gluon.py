"""The samplers of `mxnet.gluon.data`."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress, count
from typing import Any

import numpy as np

from croupier._base import checks
from croupier.compat._shared import batched, ints, raising


class SequentialSampler:
    """`length` indices, from `start` on."""

    def __init__(self, length: int, start: int = 0) -> None:
        self._length, self._start = checks.count("length", length), checks.integer("start", start)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._start, self._start + self._length))


class RandomSampler:
    """A permutation for each pass, drawn from NumPy's global stream."""

    def __init__(self, length: int) -> None:
        self._length = checks.count("length", length)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        return ints(np.random.permutation(self._length))


class FilterSampler:
    """The indices of the samples for which `fn` is true. It reads the dataset once, when made."""

    def __init__(self, fn: Callable[[Any], object], dataset: Iterable[Any]) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function of a sample, got {checks.show(fn)}")
        self._indices = list(compress(count(), map(fn, dataset)))

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)


class IntervalSampler:
    """Every `interval`-th index from 0, and with `rollover` those from 1, from 2 and so on."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        self._length, self._rollover = checks.count("length", length), rollover
        with raising(AssertionError):
            self._interval = checks.count("interval", interval, most=self._length)

    def __len__(self) -> int:
        if self._rollover or not self._interval:
            return self._length
        return len(range(0, self._length, self._interval))

    def __iter__(self) -> Iterator[int]:
        interval = checks.count("interval", self._interval, least=1)
        starts = range(interval if self._rollover else 1)
        return chain.from_iterable(range(start, self._length, interval) for start in starts)


class BatchSampler:
    """Full batches. `last_batch` is `"keep"`, `"discard"`, or `"rollover"` to the next pass."""

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        self._sampler, self._last_batch = sampler, last_batch
        self._batch_size = checks.count("batch_size", batch_size, least=1)
        self._carried: list[int] = []

    def __len__(self) -> int:
        """The batches of the next pass."""
        full, rest = divmod(len(self._carried) + len(self._sampler), self._batch_size)
        return full + (self._rule() == "keep" and rest > 0)

    def __iter__(self) -> Iterator[list[int]]:
        rule = self._rule()
        carried, self._carried = self._carried, []
        for batch in batched(chain(carried, self._sampler), self._batch_size):
            if len(batch) == self._batch_size or rule == "keep":
                yield batch
            elif rule == "rollover":
                self._carried = batch

    def _rule(self) -> str:
        return checks.choice("last_batch", self._last_batch, ("keep", "discard", "rollover"))
