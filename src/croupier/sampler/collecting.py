"""Matching each rank's results to the samples that it was dealt."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from croupier._base import checks
from croupier.sampler.deal import Deal

T = TypeVar("T")


def collect(
    deal: Deal, world_size: int, results: Iterable[Iterable[T]]
) -> tuple[list[int], list[T]]:
    by_rank = checks.listed("results", results)
    if len(by_rank) != world_size:
        raise ValueError(
            f"results has {len(by_rank)} entries, but there are {world_size} ranks; "
            "give a list that holds one list of results for each rank"
        )
    rows = deal.all_rows()
    ranks = np.repeat(np.arange(len(rows)) % world_size, rows.sizes)
    values: list[T] = []
    for rank, dealt in enumerate(np.bincount(ranks, minlength=world_size).tolist()):
        own = checks.listed(f"results[{rank}]", by_rank[rank])
        if len(own) != dealt:
            raise ValueError(
                f"results[{rank}] has {len(own):,} entries, but rank {rank} was dealt {dealt:,} "
                "samples; give a flat list with one result for each, padding included"
            )
        values += own
    place_in_values = np.empty(len(ranks), np.int64)
    place_in_values[np.argsort(ranks, kind="stable")] = np.arange(len(ranks))
    kept = np.argsort(rows.samples[: rows.offsets[deal.real_rows]], kind="stable")
    return rows.samples[kept].tolist(), [values[place] for place in place_in_values[kept].tolist()]
