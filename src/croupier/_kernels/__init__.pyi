from typing import TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Ints: TypeAlias = NDArray[np.int64]
_Codes: TypeAlias = NDArray[np.int32]

# _draws.pyx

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
    """With `sizes`, each source drops out after so many draws."""

    def __init__(self, key: int, weights: _Ints, sizes: _Ints | None = None) -> None: ...
    def route(self, draws: _Ints) -> tuple[_Ints, _Ints, _Ints]:
        """Grouped by source: each draw's slot in `draws`, its source, and its number there."""

    def count(self, draws: int) -> _Ints:
        """How many of the first `draws` draws each source gets."""

# _rows.pyx

def look_up(codes: NDArray[np.unsignedinteger], items: _Ints) -> _Codes:
    """`codes[items]`, for a table too large for the cache."""

def group(codes: _Codes, kinds: int) -> tuple[_Codes, _Ints]:
    """The positions, stably sorted by their code, and how often each code occurs."""

def fill(
    slots: _Codes, offsets: _Ints, rows: _Ints, positions: _Codes, kinds: int
) -> tuple[_Codes, _Ints]:
    """`gather`, where each slot's class gives its next position. Those are grouped by class."""

def cut(counts: _Ints, limits: _Ints, windows: _Ints | None = None) -> _Ints:
    """The offsets that cut classes, laid end to end, into batches within their members' limits."""

def gather(
    values: _Ints, offsets: _Ints, rows: _Ints, members: _Codes | None = None
) -> tuple[_Ints, _Ints]:
    """The chosen rows of `values`, or of `values[members]`, and their new offsets."""

def count_mates(
    samples: _Ints, offsets: _Ints, later: _Ints, later_offsets: _Ints, top: int
) -> tuple[_Ints, _Ints]:
    """Each row's samples, and its pairs that share a later row. Only first appearances count."""

def sum_rows(values: NDArray[np.float64], offsets: _Ints) -> NDArray[np.float64]:
    """Each row's sum, rounded alike on every platform."""

def pack(
    positions: _Codes, lengths: _Ints, counts: _Ints, windows: _Ints, capacity: int, max_size: int
) -> tuple[_Codes, _Codes]:
    """The members and sizes of the packs, given classes sorted by window and falling length."""

# _choices.pyx

def count_keys(keys: _Codes, kinds: int) -> _Codes:
    """How many rows hold each key."""

def keep_apart(
    keys: _Codes, kinds: int, batches: int, most: int, drops: bool, effort: int
) -> _Codes | None:
    """Each row's batch, where none has a key twice or above `most` rows; None if it finds no way.

    If it `drops`, every batch is full, and the rows left out get -1.
    """

def price_edges(
    lengths: _Ints, below: _Ints, price: int, is_high: bool
) -> tuple[_Ints, _Ints, _Ints]:
    """The cheapest padding of the `i` shortest lengths, which `below[i]` samples have, for each
    `i`: its cost with `price` for each edge, its edges, and the `i` that all but the last serve."""

# _packs.pyx. `needs` holds a row for each class, end to end, and `sequence` each sample's class.
# The classes between two `edges` are a window, which is packed by itself.

def pack_in_turn(needs: _Ints, capacities: _Ints, sequence: _Codes) -> _Codes:
    """The sizes of packs that each close when the next sample does not fit."""

def pack_tightly(
    needs: _Ints, capacities: _Ints, counts: _Ints, edges: _Ints
) -> tuple[_Codes, _Codes]:
    """The classes of the members, and the sizes, of no more packs than first fit makes."""

def pack_loosely(
    needs: _Ints, capacities: _Ints, sequence: _Codes, edges: _Ints, wanted: _Ints
) -> tuple[_Codes, _Codes]:
    """The same of packs that follow the sequence, about as many as `wanted` in each window."""

# _shares.pyx. The number of costs times the largest is at most 2**62. Codes are the samples' parts.

def even(costs: _Ints, parts: int, least: int) -> _Codes:
    """Parts of `least` samples or more, whose greatest summed cost is as low as can be found."""

def even_rows(costs: _Ints, offsets: _Ints, parts: int) -> _Codes:
    """`even` for each row in turn, with sizes that differ by at most one, the larger first."""

def even_within(
    costs: _Ints, parts: int, least: int, lengths: _Ints, most: int, start: _Codes
) -> _Codes:
    """`even` from a valid start, where no part's summed lengths exceed `most`."""

def cut_evenly(costs: _Ints, limits: _Ints, parts: int, least: int) -> _Ints:
    """The offsets of runs within their members' limits, whose greatest padded cost is least."""
