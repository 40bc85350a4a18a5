"""A user's function of the epoch."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

import numpy as np

from croupier._base import checks
from croupier._base.arrays import Numbers
from croupier._base.errors import warn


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
        self.digests: dict[int, bytes] = {}
        self._has_warned = False

    def note(self, epoch: int, *made: Numbers) -> None:
        hashed = sha256()
        for array in made:
            hashed.update(np.ascontiguousarray(array).data)
        before, self.digests[epoch] = self.digests.get(epoch), hashed.digest()[:8]
        if before not in (None, self.digests[epoch]) and not self._has_warned:
            self._has_warned = True
            warn(
                f"make({epoch}) of {self.name!r} gave another result than before, so ranks and "
                "resumes will repeat and lose samples; take its randomness from the epoch alone, "
                "as np.random.default_rng([seed, epoch]) does"
            )
