"""Records the seeds of draws, and what the generators then give, so that no release changes them.

python -m tests.frozen.draws 'Loader(data, cr.Sampler(cr.indices(3)), seed=7)'

It only ever adds to draws.jsonl. A record that fails is a broken promise: mend the code.
"""

import json
import random
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

import croupier as cr
from croupier.frameworks.torch import Loader, current_draw

RECORDS = Path(__file__).with_name("draws.jsonl")


def bits():
    """Raw ones, since a library may change how it makes other numbers of them."""
    return [random.getrandbits(32), np.random.bytes(4).hex(), torch.randint(2**16, ()).item()]


class Data:
    def __getitem__(self, index):
        return [index, *current_draw(), *bits()]


class AtOnce(Data):
    def __getitems__(self, indices):
        return [indices, bits()]


def observe(call):
    """Two epochs."""
    collating = partial(Loader, collate_fn=lambda samples: [samples, bits()])
    loader = eval(call, {"cr": cr, "Loader": collating, "data": Data(), "at_once": AtOnce()})
    return [*loader, *loader]


def read():
    return [json.loads(line) for line in RECORDS.read_text().splitlines()]


if __name__ == "__main__":
    with RECORDS.open("a") as file:
        for call in sys.argv[1:]:
            print(json.dumps({"call": call, "seen": observe(call)}), file=file)
