"""Fine-tuning a language model on packs, with a mixture that changes late in the run.

python finetuning.py CHAT.csv DOCUMENTS.csv SHORT.csv ADDED_LATER.csv
"""

import sys

import numpy as np
import pandas as pd

import croupier as cr

CAPACITY, PACKS_PER_RANK, RANKS = 8192, 8, 16
EPOCHS, DRAWS_PER_EPOCH = 8, 20_000


def read_sources(*paths):
    """Each source's lengths, and the text that each sample is from. The second's are pieces."""
    sources = [pd.read_csv(path)["num_tokens"].to_numpy() for path in paths]
    texts = [np.arange(len(lengths)) for lengths in sources]
    texts[1], start, stop = cr.pieces(sources[1], CAPACITY)
    sources[1] = stop - start
    return sources, texts


def hold_out(texts):
    """For each source, its samples to train on and to score. A text's pieces stay together."""
    pairs = zip(cr.parts(texts), texts, strict=True)
    return [[part[own] for own in cr.divide(keys, [49, 1], seed=0)] for part, keys in pairs]


def plan_of(sources, texts, weights):
    lengths = np.concatenate(sources)
    orders = [train.shuffle(seed=0) for train, _ in hold_out(texts)]
    order = cr.mix(orders, weights, size=DRAWS_PER_EPOCH, lengths=lengths)
    return cr.pack(order, lengths, CAPACITY)


def first_plan(sources, texts):
    return plan_of(sources[:3], texts[:3], [50, 40, 10])


def revised_plan(sources, texts):
    """It takes any state of the first plan up to the change."""
    later = plan_of(sources, texts, [30, 30, 10, 30])
    return first_plan(sources, texts).then(later, at=(EPOCHS * 3 // 4, 0))


if __name__ == "__main__":
    sources, texts = read_sources(*sys.argv[1:])
    plan = revised_plan(sources, texts)
    sampler = cr.Sampler(plan, batch_size=PACKS_PER_RANK, rank=0, world_size=RANKS)
    sampler.set_epoch(EPOCHS - 1)
    print(cr.report(sampler, lengths=np.concatenate(sources)))
