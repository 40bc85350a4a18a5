"""Speech recognition on two corpora: mixed by seconds, under a cost budget, balanced over ranks.

python speech.py LIBRISPEECH.csv COMMON_VOICE.csv
"""

import sys

import numpy as np
import pandas as pd

import croupier as cr

BUDGET, MOST_RANKS = 200, 16


def read_corpora(librispeech, common_voice):
    """Each corpus's seconds, and its clips' speakers. A clip without one is its own."""
    books, voices = pd.read_csv(librispeech), pd.read_csv(common_voice)
    corpora = [books["num_samples"].to_numpy() / 16_000, voices["duration_ms"].to_numpy() / 1000]
    return corpora, [books["speaker"], voices.index]


def hold_out(speakers):
    """For each corpus, its clips to train on and to score. No speaker is in both."""
    return [cr.divide(own, [19, 1], seed=0) for own in speakers]


def cost_of(seconds):
    return seconds + seconds**2 / 30  # attention makes long clips cost more than their length


def training_plan(corpora, speakers):
    seconds = np.concatenate(corpora)
    sources, hours = [], []
    for part, (train, _) in zip(cr.parts(corpora), hold_out(speakers), strict=True):
        clips = part[train].to_numpy()
        usable = clips[(seconds[clips] >= 0.5) & (seconds[clips] <= 30)]
        sources.append(cr.subset(usable).shuffle(seed=0))
        hours.append(round(seconds[usable].sum() / 3600, 3))
    order = cr.mix(sources, np.sqrt(hours), lengths=seconds)
    batches = cr.batch_by_length(order, cost_of(seconds), BUDGET, max_size=128)
    # A mix's epochs differ, so fix their length: an even number of whole steps.
    batches = batches.cycle(len(batches) // (2 * MOST_RANKS) * 2 * MOST_RANKS)
    return cr.balance(batches, cost_of(seconds), group=MOST_RANKS)


def evaluation_plan(corpora, speakers):
    seconds = np.concatenate(corpora)
    pairs = zip(cr.parts(corpora), hold_out(speakers), strict=True)
    order = cr.concat([part[held_out] for part, (_, held_out) in pairs])
    return cr.batch_by_length(order, cost_of(seconds), BUDGET, max_size=128, oversize="alone")


if __name__ == "__main__":
    corpora, speakers = read_corpora(*sys.argv[1:])
    sampler = cr.Sampler(training_plan(corpora, speakers), rank=0, world_size=MOST_RANKS)
    print(cr.report(sampler, lengths=cost_of(np.concatenate(corpora))))
