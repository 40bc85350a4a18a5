"""How every benchmark is timed, and the row that it reports."""

import gc
import operator
import time
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numpy as np

_COMPARISONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}
_SHORTEST_ROUND = 0.5  # seconds; or only short works could fit in a quiet spell


class Row(NamedTuple):
    """`value` must stand in the relation `sign` to `target`. No sign: no target."""

    work: str
    value: float | None  # None where its data is missing
    sign: str = ""
    target: float = 0
    unit: str = "×"

    @property
    def holds(self):
        return not self.sign or _COMPARISONS[self.sign](self.value, self.target)


def seconds(*works, rounds=5, clock=time.process_time):
    """The least CPU time of each work. They take turns, so that a busy spell hits all alike."""
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for place, work in enumerate(works):
            gc.collect()
            start, calls = clock(), 0
            while (spent := clock() - start) < _SHORTEST_ROUND:
                work()
                calls += 1
            best[place] = min(best[place], spent / calls)
    return best


def peak_bytes(work):
    """The most that Python and NumPy held at once, beyond what they held before."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def drain(iterable):
    for _ in iterable:
        pass


def standard_lengths(count=10**6):
    return np.clip(np.random.default_rng(0).lognormal(np.log(300), 0.8, count), 1, 4096).astype(int)


def real_table(name):
    """A table of public metadata from the reference folder beside the checkout, if it is there."""
    import pandas as pd

    path = Path(__file__).parents[2] / "shared" / "data" / f"{name}.csv.gz"
    return pd.read_csv(path) if path.exists() else None
