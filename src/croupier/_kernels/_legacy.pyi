from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Ints: TypeAlias = NDArray[np.int64]
_Engine: TypeAlias = NDArray[np.uint32]  # an array, so that it can be copied and pickled

def mt19937(seed: int) -> _Engine:
    """An engine seeded with `seed % 2**32`. The other functions advance it in place."""

def shuffled(engine: _Engine, values: _Ints) -> _Ints:
    """A copy of the values, as `std::shuffle` would leave them."""

def integers(engine: _Engine, bound: int, count: int) -> _Ints:
    """Uniform draws from 0 to `bound - 1`."""

def uniforms(engine: _Engine, count: int) -> NDArray[np.float64]:
    """Uniform draws from 0 to just below 1, each made of two words."""
