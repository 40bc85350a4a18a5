"""The C++ samplers of MXNet 2.0. They yield batches, as Gluon's `BatchSampler` makes them."""

from collections.abc import Iterator

import numpy as np

from croupier._base import checks
from croupier._base.checks import MAX_HELD
from croupier._kernels import _legacy
from croupier.compat._shared import ints
from croupier.compat.mxnet import _gluon

__all__ = ["RandomSampler", "SequentialSampler"]

_global_seed = 0


def seed(seed_state: int | None) -> None:
    """Sets the global seed of every `io.RandomSampler` made from now on. `None` means 0."""
    global _global_seed
    _global_seed = 0 if seed_state is None else checks.integer("seed_state", seed_state)


class SequentialSampler(_gluon.BatchSampler):
    """Batches of `length` indices, from `start` on."""

    def __init__(
        self, length: int, start: int = 0, *, batch_size: int, last_batch: str = "keep"
    ) -> None:
        super().__init__(_gluon.SequentialSampler(length, start), batch_size, last_batch)
        self._rule()  # unlike Gluon, C++ checks it at once


class RandomSampler(_gluon.BatchSampler):
    """Batches of an order that is shuffled again for each pass. `seed` adds to the global one."""

    def __init__(
        self, length: int, *, batch_size: int, last_batch: str = "keep", seed: int | None = None
    ) -> None:
        own = 0 if seed is None else 2333 + checks.integer("seed", seed)
        super().__init__(_Reshuffled(length, 127 * _global_seed + own), batch_size, last_batch)
        self._rule()  # unlike Gluon, C++ checks it at once


class _Reshuffled:
    def __init__(self, length: int, seed: int) -> None:
        self._order = np.arange(checks.count("length", length, most=MAX_HELD), dtype=np.int64)
        self._engine = _legacy.mt19937(seed)

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[int]:
        self._order = _legacy.shuffled(self._engine, self._order)
        return ints(self._order)
