"""The samplers of mmpretrain 1.2 and mmengine 0.10. They need torch, and neither of those."""

from collections.abc import Iterator, Sized
from typing import Any

import numpy as np
import torch
from torch.utils.data import Sampler

from croupier._base import checks
from croupier._base.arrays import Ints
from croupier._base.errors import warn
from croupier.compat._shared import ints, run_of
from croupier.compat._torch_streams import endless, permutation, seeded, shared_seed
from croupier.sampler.ranks import Ranks

__all__ = ["DefaultSampler", "InfiniteSampler", "RepeatAugSampler", "SequentialSampler", "register"]


class _OfDataset(Sampler[int]):
    def __init__(self, dataset: Sized, shuffle: bool, seed: int | None) -> None:
        if not isinstance(dataset, Sized):
            raise TypeError(
                f"dataset must have a len, got {checks.show(dataset)}; range(size) will do"
            )
        self.dataset, self.shuffle, self.epoch = dataset, shuffle, 0
        self.rank, self.world_size = Ranks().seat()
        self.seed = shared_seed("seed", seed, self.world_size, is_used=shuffle)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the passes to come. `InfiniteSampler` takes no notice."""
        self.epoch = checks.integer("epoch", epoch)


class DefaultSampler(_OfDataset):
    """Every `world_size`-th sample of the order of `seed + epoch`, padded if `round_up`."""

    def __init__(
        self, dataset: Sized, shuffle: bool = True, seed: int | None = None, round_up: bool = True
    ) -> None:
        super().__init__(dataset, shuffle, seed)
        self.round_up = round_up

    @property
    def total_size(self) -> int:
        """How many samples the ranks get in all."""
        size = len(self.dataset)
        return size + -size % self.world_size if self.round_up else size

    @property
    def num_samples(self) -> int:
        """How many samples this rank gets."""
        return len(range(self.rank, self.total_size, self.world_size))

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        size = len(self.dataset)
        own = self._positions() % max(size, 1)
        return ints(permutation(size, seeded(self.seed + self.epoch))[own] if self.shuffle else own)

    def _positions(self) -> Ints:
        """This rank's, in the epoch's order repeated without end."""
        return np.arange(self.rank, self.total_size, self.world_size)


class SequentialSampler(DefaultSampler):
    """A `DefaultSampler` with no shuffle. With `"sequential"`, each rank gets one unbroken run."""

    def __init__(self, subsample_type: str = "default", **kwargs: Any) -> None:
        super().__init__(shuffle=False, **kwargs)
        allowed = ("default", "sequential")
        self.subsample_type = checks.choice("subsample_type", subsample_type, allowed)

    def _positions(self) -> Ints:
        if self.subsample_type == "default":
            return super()._positions()
        run = run_of(self.total_size, self.world_size, self.rank)
        return np.arange(run.start, run.stop)


class RepeatAugSampler(DefaultSampler):
    """Each sample `num_repeats` times in a row, cut off at the length of an ordinary epoch."""

    def __init__(
        self, dataset: Sized, shuffle: bool = True, num_repeats: int = 3, seed: int | None = None
    ) -> None:
        self.num_repeats = checks.count("num_repeats", num_repeats, least=1)
        super().__init__(dataset, shuffle, seed)
        if not shuffle and num_repeats > 1 and self.rank == 0:
            warn(f"with shuffle=False, no epoch gets past the first 1/{num_repeats} of the dataset")

    @property
    def num_selected_samples(self) -> int:
        """How many samples this rank gets."""
        return len(self)

    def _positions(self) -> Ints:
        return super()._positions() // self.num_repeats


class InfiniteSampler(_OfDataset):
    """Permutations without end. Every iterator goes on from where the last one stopped."""

    def __init__(self, dataset: Sized, shuffle: bool = True, seed: int | None = None) -> None:
        super().__init__(dataset, shuffle, seed)
        self.size = checks.count("the length of dataset", len(dataset), least=1)
        self.indices = endless(self._round, self.seed, self.rank, self.world_size)

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[int]:
        return self.indices

    def _round(self, generator: torch.Generator) -> Ints:
        return permutation(self.size, generator) if self.shuffle else np.arange(self.size)


def register() -> None:
    """Replaces the four in mmengine's `DATA_SAMPLERS`, and in mmpretrain's if that is imported."""
    # Upstream's must be in first, since registering them later would fail on the names.
    import mmengine.dataset

    registries = [mmengine.registry.DATA_SAMPLERS]
    if (own := registries[0].children.get("mmpretrain")) is not None:
        own.import_from_location()
        registries.append(own)
    for registry in registries:
        for sampler in (DefaultSampler, InfiniteSampler, RepeatAugSampler, SequentialSampler):
            registry.register_module(module=sampler, force=True)
