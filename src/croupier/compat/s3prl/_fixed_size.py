"""Batches of one size."""

from collections.abc import Iterable, Iterator, Sized
from itertools import chain

import torch

from croupier._base import checks
from croupier._base.arrays import Ints
from croupier.compat._reading import batched, ints
from croupier.compat._torch_streams import permutation
from croupier.compat.s3prl._epochs import SEED, Seeded


class FixedBatchSizeBatchSampler(Seeded):
    """Batches of `batch_size`, and a last one of what is left.

    A shuffled pass that no `set_epoch` precedes goes on along the same random stream.
    """

    def __init__(
        self, data_source: Sized, batch_size: int, shuffle: bool = False, seed: int = SEED
    ) -> None:
        super().__init__(seed)
        checks.count("the length of data_source", len(data_source), least=1 if shuffle else 0)
        self._data_source, self.shuffle = data_source, shuffle
        self.batch_size = checks.integer("batch_size", batch_size)
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the next pass."""
        super().set_epoch(epoch)
        # A value, not a generator, so that a pass over a shallow copy leaves this one as it is.
        self._state = self._generator().get_state()

    def __len__(self) -> int:
        return len(range(0, len(self._data_source), self._checked_size()))

    def __iter__(self) -> Iterator[list[int]]:
        size = len(self._data_source)
        order = chain.from_iterable(self._shuffled(size)) if self.shuffle else range(size)
        return batched(order, self._checked_size())

    def _checked_size(self) -> int:
        return checks.count("batch_size", self.batch_size, least=1)

    def _shuffled(self, size: int) -> Iterator[Iterable[int]]:
        yield ints(self._draw(size))
        self._draw(size)  # torch's RandomSampler ends with one that it does not use

    def _draw(self, size: int) -> Ints:
        generator = torch.Generator().set_state(self._state)
        order = permutation(size, generator)
        self._state = generator.get_state()
        return order
