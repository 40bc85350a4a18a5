from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Ints: TypeAlias = NDArray[np.int64]
_Homes: TypeAlias = NDArray[np.int32]  # the part of each sample

# Throughout, the number of costs times the largest is at most 2**62.

def even(costs: _Ints, parts: int, least: int) -> _Homes:
    """Parts of `least` samples or more, whose greatest summed cost is as low as can be found."""

def even_rows(costs: _Ints, offsets: _Ints, parts: int) -> _Homes:
    """`even` for each row in turn, with sizes that differ by at most one, the larger first."""

def even_within(
    costs: _Ints, parts: int, least: int, lengths: _Ints, budget: int, start: _Homes
) -> _Homes:
    """`even` from a valid start, where no part's summed lengths exceed the budget."""

def cut_evenly(costs: _Ints, limits: _Ints, parts: int, least: int) -> _Ints:
    """The offsets of runs within their members' limits, whose greatest padded cost is least."""
