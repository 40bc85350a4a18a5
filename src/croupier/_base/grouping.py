"""Splitting an array's slots by value, to handle each group with one call."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from croupier._base.arrays import Ints, Numbers


def run_offsets(values: Numbers) -> Ints:
    """Where each run of equal values starts, and where the last ends."""
    is_edge = np.ones(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=is_edge[1:-1])
    return np.flatnonzero(is_edge)


def runs(values: Numbers) -> Iterator[slice]:
    return (slice(*ends) for ends in pairwise(run_offsets(values).tolist()))


def slots_by_value(values: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct value, from the least, and the slots that hold it."""
    slots = np.argsort(values, kind="stable")
    ordered = values[slots]
    return ((int(ordered[run.start]), slots[run]) for run in runs(ordered))
