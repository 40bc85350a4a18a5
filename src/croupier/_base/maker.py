"""A user's function of the epoch."""

from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any

import numpy as np

from croupier._base import checks
from croupier._base.arrays import Numbers


class Maker:
    """Keeps a digest of each epoch made, since an impure function would repeat and lose samples.

    Only a load calls the function just to check it, which changes what a stateful one gives.
    """

    def __init__(self, make: Callable[[int], Any], name: str) -> None:
        if not callable(make):
            raise TypeError(f"make must be a function of the epoch, got {checks.show(make)}")
        if not isinstance(name, str):
            raise TypeError(f"name must be a string that stands for make, got {checks.show(name)}")
        if not name:
            raise ValueError(
                "name is empty; give one that changes whenever make does, like 'hard-v1'"
            )
        self.make, self.name = make, str(name)
        self.ask: Callable[[int], object] = make  # the plan's own way, which calls `note`
        self.digests: dict[int, str] = {}

    def note(self, epoch: int, *made: Numbers) -> None:
        hashed = sha256()
        for array in made:
            hashed.update(np.ascontiguousarray(array).data)
        self.expect(epoch, hashed.hexdigest()[:16])

    def known(self, epoch: int) -> tuple[str, int, str]:
        """For a state: its name, that epoch if it has been made or else 0, and the digest."""
        epoch = epoch if epoch in self.digests else 0
        return self.name, epoch, self.digests[epoch]

    def require(self, made: Mapping[str, tuple[int, str]]) -> None:
        """That it gives what it gave before a resume, also when it is asked once more."""
        if self.name in made:
            self.ask(made[self.name][0])
            self.expect(*made[self.name])

    def expect(self, epoch: int, digest: str) -> None:
        if self.digests.setdefault(epoch, digest) != digest:
            raise ValueError(
                f"make({epoch}) of {self.name!r} gave another result than before, so ranks and "
                "resumes would repeat and lose samples; take its randomness from the epoch alone, "
                "as np.random.default_rng([seed, epoch]) does"
            )
