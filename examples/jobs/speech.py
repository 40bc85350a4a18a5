"""Speech recognition on two corpora: mixed by seconds, under a cost budget, balanced over ranks.

python speech.py LIBRISPEECH.csv COMMON_VOICE.csv
"""

import sys

import numpy as np
import pandas as pd

import croupier as cr

BUDGET, MOST_RANKS = 200, 16


def read_seconds(librispeech, common_voice):
    return [
        pd.read_csv(librispeech)["num_samples"].to_numpy() / 16_000,
        pd.read_csv(common_voice)["duration_ms"].to_numpy() / 1000,
    ]


def cost_of(seconds):
    return seconds + seconds**2 / 30  # attention makes long clips cost more than their length


def training_plan(corpora):
    seconds = np.concatenate(corpora)
    sources, hours = [], []
    for part, own in zip(cr.parts(corpora), corpora, strict=True):
        is_usable = (own >= 0.5) & (own <= 30)
        sources.append(part[cr.where(is_usable)].shuffle(seed=0))
        hours.append(round(own[is_usable].sum() / 3600, 3))
    order = cr.mix(sources, np.sqrt(hours), lengths=seconds)
    batches = cr.batch_by_length(order, cost_of(seconds), BUDGET, max_size=128)
    # A mix's epochs differ, so fix their length: an even number of whole steps.
    batches = batches.cycle(len(batches) // (2 * MOST_RANKS) * 2 * MOST_RANKS)
    return cr.balance(batches, cost_of(seconds), group=MOST_RANKS)


def evaluation_plan(seconds):
    order = cr.indices(seconds)
    return cr.batch_by_length(order, cost_of(seconds), BUDGET, max_size=128, oversize="alone")


if __name__ == "__main__":
    corpora = read_seconds(*sys.argv[1:])
    sampler = cr.Sampler(training_plan(corpora), rank=0, world_size=MOST_RANKS)
    print(cr.report(sampler, lengths=cost_of(np.concatenate(corpora))))
