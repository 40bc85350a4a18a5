"""Matching results and values to the samples that it was dealt."""

import math
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from croupier._base import arrays, checks
from croupier._base.arrays import ArrayLike, Ints
from croupier._base.samples import require_entries
from croupier.sampler.deal import REPEAT, Deal

T = TypeVar("T")


def total(values: ArrayLike | None, samples: Ints) -> int | float:
    if values is None:
        return len(samples)
    if not checks.is_many(values):
        raise TypeError(f"values must be a list or an array, got {checks.show(values)}")
    require_entries("values", len(values), samples)
    picked = arrays.picked("values", values, samples)
    return math.fsum(picked) if picked.dtype.kind == "f" else sum(picked.tolist())


def collect(deal: Deal, results: Iterable[Iterable[T]]) -> tuple[list[int], list[T]]:
    by_rank, world_size = checks.listed("results", results), deal.world_size
    if len(by_rank) != world_size:
        raise ValueError(
            f"results has {len(by_rank)} entries, but there are {world_size} ranks; "
            "give a list that holds one list of results for each rank"
        )
    rows, turns, places, _ = deal.hands()
    ranks = np.repeat(turns % world_size, rows.sizes)
    values: list[T] = []
    for rank, dealt in enumerate(np.bincount(ranks, minlength=world_size).tolist()):
        own = checks.listed(f"results[{rank}]", by_rank[rank])
        if len(own) != dealt:
            raise ValueError(
                f"results[{rank}] has {len(own):,} entries, but rank {rank} was dealt {dealt:,} "
                "samples; give a flat list with one result for each, padding included"
            )
        values += own
    as_given = np.argsort(ranks, kind="stable")
    samples, places = rows.samples[as_given], places[as_given]
    kept = np.lexsort((places, samples))
    kept = kept[places[kept] != REPEAT]
    return samples[kept].tolist(), [values[each] for each in kept.tolist()]
