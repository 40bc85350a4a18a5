"""The C++ samplers of MXNet 2.0. They yield batches, as Gluon's `BatchSampler` makes them."""

from collections.abc import Iterator

import numpy as np

from croupier._base import checks
from croupier._base.checks import MAX_HELD
from croupier._kernels import _legacy
from croupier.compat._reading import ints
from croupier.compat.mxnet import _gluon
from croupier.compat.mxnet._seeding import engine_seed

__all__ = ["RandomSampler", "SequentialSampler"]


class SequentialSampler(_gluon.BatchSampler):
    """Batches of `length` indices, from `start` on."""

    def __init__(
        self, length: int, start: int = 0, *, batch_size: int, last_batch: str = "keep"
    ) -> None:
        super().__init__(_gluon.SequentialSampler(length, start), batch_size, last_batch)
        self._rule()  # unlike Gluon, C++ checks it at once


class RandomSampler(_gluon.BatchSampler):
    """Batches of an order that is shuffled again for each pass.

    Args:
        length: The number of samples.
        batch_size: The size of a full batch.
        last_batch: `"keep"`, `"discard"` or `"rollover"`.
        seed: This sampler's own, which is combined with the global seed. Samplers without one
            share their order.
    """

    def __init__(
        self, length: int, *, batch_size: int, last_batch: str = "keep", seed: int | None = None
    ) -> None:
        super().__init__(_Reshuffled(length, engine_seed(seed)), batch_size, last_batch)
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
