from typing import TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Ints: TypeAlias = NDArray[np.int64]

def hashes(key: int, counters: ArrayLike) -> NDArray[np.uint64]:
    """64 random bits for each counter."""

def permute(key: int, size: int, positions: ArrayLike) -> _Ints:
    """What the permutation of `range(size)` that `key` picks holds at these positions."""

def position_of(key: int, size: int, value: int) -> int:
    """The inverse of `permute`."""

def draw_cards(key: int, decks: _Ints, sizes: _Ints, draws: _Ints) -> _Ints:
    """Card number `draws[i]` of deck `decks[i]`, which is reshuffled every `sizes[i]` draws."""

def deal_hands(key: int, sizes: _Ints, hand: int, firsts: _Ints, counts: _Ints) -> _Ints:
    """For each deck in turn, `counts[deck]` hands of distinct cards, from `firsts[deck]` on."""

def exponentials(key: int, count: int) -> NDArray[np.float64]:
    """Independent exponential variates, all above 0."""

@final
class AliasTable:
    def __init__(self, weights: _Ints) -> None: ...
    def draw(self, key: int, positions: _Ints) -> _Ints:
        """An independent draw for each position."""

@final
class MixTree:
    def __init__(self, weights: _Ints) -> None: ...
    def route(self, key: int, draws: _Ints) -> tuple[_Ints, _Ints, _Ints]:
        """Grouped by source: each draw's slot in `draws`, its source, and its number there."""

    def count(self, key: int, draws: int) -> _Ints:
        """How many of the first `draws` draws each source gets."""

@final
class DrainTree:
    """A `MixTree` whose sources drop out, each after its size in draws."""

    def __init__(self, key: int, weights: _Ints, sizes: _Ints) -> None: ...
    def route(self, draws: _Ints) -> tuple[_Ints, _Ints, _Ints]: ...
    def count(self, draws: int) -> _Ints: ...
