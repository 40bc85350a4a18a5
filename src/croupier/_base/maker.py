"""A user's function of the epoch."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

import numpy as np

from croupier._base import checks
from croupier._base.arrays import Numbers


class Maker:
    """Keeps a digest of each epoch made, since an impure function would repeat and lose samples.

    It never calls the function just to check it, which would change what a stateful one gives.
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
        self.ask: Callable[[int], object] = make  # the plan's own way, which keeps the result
        self.digests: dict[int, str] = {}

    def note(self, epoch: int, *made: Numbers) -> None:
        hashed = sha256()
        for array in made:
            hashed.update(np.ascontiguousarray(array).data)
        self._expect(epoch, hashed.hexdigest()[:16])

    def require(self, epoch: int, digest: str) -> None:
        """That the function gives what it gave before a resume."""
        if epoch not in self.digests:
            self.ask(epoch)
        self._expect(epoch, digest)

    def _expect(self, epoch: int, digest: str) -> None:
        if self.digests.setdefault(epoch, digest) != digest:
            raise ValueError(
                f"make({epoch}) of {self.name!r} gave another result than before, so ranks and "
                "resumes would repeat and lose samples; take its randomness from the epoch alone, "
                "as np.random.default_rng([seed, epoch]) does"
            )
