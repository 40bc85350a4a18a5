from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Ints: TypeAlias = NDArray[np.int64]
_Piece: TypeAlias = tuple[int, int, int, int]

def stamp_of(descriptor: int) -> int:
    """A hash of the file's size, its time of change and whether it is deleted."""

def read_at(
    descriptor: int, reads: tuple[tuple[int, int], ...], stamp: int, path: str
) -> bytes | None:
    """The bytes of each size and place, joined. None if the file lacks them, or then the stamp."""

def ascends(values: _Ints, most: int) -> bool:
    """Whether the values lie from 0 to `most`, and none is below the one before it."""

def follow(rows: _Ints, pointers: _Ints, shift: int) -> _Ints | None:
    """`pointers[rows - rows[0]] >> shift`, or None if that would shift out a bit."""

def cut_runs(
    key: int, offsets: _Ints, first: int, lead: int, window: int, token: int, wanted: int
) -> list[_Piece]:
    """The pieces that hold up to `wanted` tokens from `token` on, once each run is shuffled.

    `offsets` bounds whole runs, from document `first` on. Document `d` is in run
    `(d + lead) // window`. A piece is its document, its start in that, its size, and its offset.
    """

def count_up(pieces: list[_Piece], tokens: _Ints, eos: int | None) -> _Ints:
    """0, 1, 2, … through each piece of the tokens in turn, and from 0 again after each `eos`."""

def label(tokens: _Ints, flags: bytes) -> _Ints:
    """The tokens, with -100 where the flag is 0."""

def stretches(pieces: list[_Piece], start: int, width: int, origin: int) -> list[tuple[int, int]]:
    """The size and place of each read, where token `start` lies at `origin`. Neighbours are one."""
