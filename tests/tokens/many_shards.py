"""Reads 10,000 shards at random under `ulimit -n 1024`, and counts the right sequences."""

import pickle
import resource
import sys

import numpy as np
from torch.utils.data import DataLoader

import croupier as cr
from croupier import tokens
from tests.tokens import files

SHARDS, EACH = 10_000, 40


def main(folder):
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    lengths = np.random.default_rng(0).integers(0, 6, (SHARDS, EACH))
    offsets = np.cumsum([0, *lengths.flat])
    for at, own in enumerate(lengths.tolist()):
        files.megatron(f"{folder}/{at:05}", files.numbered(own, offsets[at * EACH]), "i4")
    data = tokens.Sequences(tokens.read(f"{folder}/*"), 32, window=64)
    assert len(pickle.dumps(data)) < SHARDS * (2 * len(folder) + 200)
    wanted = tokens.Sequences(tokens.Corpus(np.arange(offsets[-1]), offsets), 32, window=64)
    assert data.parts == wanted.parts

    plan = data.parts[0].shuffle().cycle(512).at_epoch(1000)
    for method in ("fork", "spawn"):
        sampler = cr.Sampler(plan, batch_size=16)
        loader = DataLoader(
            data, batch_sampler=sampler, num_workers=2, multiprocessing_context=method
        )
        found = [row.tolist() for batch in loader for row in batch["input_ids"]]
        pairs = zip(plan.to_numpy(), found, strict=True)
        print(method, sum(row == wanted[index]["input_ids"].tolist() for index, row in pairs))


if __name__ == "__main__":
    main(sys.argv[1])
