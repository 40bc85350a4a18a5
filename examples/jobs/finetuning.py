"""Fine-tuning a language model on packs, with a mixture that changes late in the run.

python finetuning.py CHAT.csv DOCUMENTS.csv SHORT.csv ADDED_LATER.csv
"""

import sys

import numpy as np
import pandas as pd

import croupier as cr

CAPACITY, PACKS_PER_RANK, RANKS = 8192, 8, 16
EPOCHS, DRAWS_PER_EPOCH = 8, 20_000


def read_lengths(*paths):
    """Each source's lengths. The second's samples are pieces: (index, start, stop) of a text."""
    chat, documents, *others = (pd.read_csv(path)["num_tokens"].to_numpy() for path in paths)
    _, start, stop = cr.pieces(documents, CAPACITY)
    return [chat, stop - start, *others]


def plan_of(sources, weights, phases=None):
    lengths = np.concatenate(sources)
    orders = [part.shuffle(seed=0) for part in cr.parts(sources)]
    order = cr.mix(orders, weights, size=DRAWS_PER_EPOCH, lengths=lengths, phases=phases)
    return cr.pack(order, lengths, CAPACITY)


def first_plan(sources):
    return plan_of(sources[:3], [50, 40, 10])


def revised_plan(sources):
    """Load the first plan's state into this one with strict=False, any time before the phase."""
    return plan_of(sources, [50, 40, 10, 0], phases={EPOCHS * 3 // 4: [30, 30, 10, 30]})


if __name__ == "__main__":
    sources = read_lengths(*sys.argv[1:])
    sampler = cr.Sampler(revised_plan(sources), batch_size=PACKS_PER_RANK, rank=0, world_size=RANKS)
    sampler.set_epoch(EPOCHS - 1)
    print(cr.report(sampler, lengths=np.concatenate(sources)))
