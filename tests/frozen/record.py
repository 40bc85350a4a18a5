"""Records what users may have stored or rely on, so that no later release can change it.

python -m tests.frozen.record 'cr.new_plan(order, seed=1)'

It only ever adds to records.jsonl. A record that fails is a broken promise: mend the code.
"""

import base64
import inspect
import json
import lzma
import pickle
import re
import sys
from hashlib import sha256
from itertools import product
from pathlib import Path

import numpy as np

import croupier as cr
from croupier import shards
from croupier._base.errors import replaying
from croupier.changes.timeline import Timeline

RECORDS = Path(__file__).with_name("records.jsonl")
RECIPES = {"divide", "parts"}  # they only call other operations
EPOCHS, MOST_ITEMS = (0, 1, 5), 3000


def countdown(epoch):
    return [(epoch - place) % 50 for place in range(40)]


def staircase(epoch):
    return [list(range(size, 2 * size)) for size in range(1, 8 + epoch)]


def build(call):
    """The plan that a line of Python makes of some fixed data."""
    row = np.arange(1000)
    lengths = 1 + (row * row * 7919 + row) % 397
    names = {
        "cr": cr,
        "np": np,
        "data": shards.Shards(np.arange(100) * 7 % 21, list),
        "order": cr.indices(1000).shuffle(seed=0),
        "sources": [part.shuffle(seed=0) for part in cr.parts([600, 300, 100])],
        "lengths": lengths,
        "seconds": lengths / 13,
        "labels": [f"class {length * length // 9000}" for length in lengths.tolist()],
        "countdown": countdown,
        "staircase": staircase,
    }
    with replaying():  # as a saved plan is, since a later release may refuse to make it anew
        return eval(call, names)


def digest(value):
    return sha256(json.dumps(value).encode()).hexdigest()[:16]


def items(plan, epoch):
    """The whole epoch, or items from all over a long one."""
    length = len(plan) if isinstance(plan, cr.Order) else plan.length(epoch)
    found = plan.take(range(0, length, length // MOST_ITEMS + 1), epoch=epoch)
    return found.tolist() if isinstance(found, np.ndarray) else found


def last_steps(plan):
    """Where the remainder rules act."""
    for remainder, batch_size in product(["spread", "pad", "drop", "uneven"], [None, 2]):
        for rank in range(3):
            sampler = cr.Sampler(
                plan, batch_size=batch_size, rank=rank, world_size=3, remainder=remainder
            )
            sampler.seek(max(len(sampler) - 3, 0))
            yield list(iter(sampler))  # or list would make room for the whole epoch


def observe(plan):
    sampler = cr.Sampler(plan, rank=1, world_size=2)
    sampler.set_epoch(1)
    sampler.seek(2)
    return {
        "state": sampler.state_dict(),
        "next": next(iter(sampler)),
        "epochs": [digest(items(plan, epoch)) for epoch in EPOCHS],
        "last_steps": digest(list(last_steps(plan))),
    }


def plan_makers():
    for owner in (cr, cr.Order, cr.Batches):
        for name, function in inspect.getmembers(owner, inspect.isfunction):
            result = str(function.__annotations__.get("return"))
            if not name.startswith("_") and re.search("Order|Batches|Changed", result):
                yield function


def in_format_of(recorded, seen, *given):
    """What was seen, with each state as the release that made the record would have saved it."""
    if isinstance(seen, list) and isinstance(recorded, list) and len(seen) == len(recorded):
        return [in_format_of(*pair, *given) for pair in zip(recorded, seen, strict=True)]
    if isinstance(seen, dict) and "format" not in seen:
        return {key: in_format_of(recorded[key], seen[key], *given) for key in seen}
    if isinstance(seen, dict) and recorded["format"] == 1:
        plan = Timeline.of(cr.loads(seen["plan"], given=given)._plan)
        past = plan.before((seen["epoch"], seen["position"]))
        return seen | {"format": 1, "plan": past.call.fingerprint}
    return seen


def read():
    return [json.loads(line) for line in RECORDS.read_text().splitlines()]


def unpickle(record):
    return pickle.loads(lzma.decompress(base64.b64decode(record["pickle"])))


def add(call):
    plan = build(call)
    saved = base64.b64encode(lzma.compress(pickle.dumps(plan))).decode()
    with RECORDS.open("a") as file:
        print(json.dumps({"call": call, "seen": observe(plan), "pickle": saved}), file=file)


if __name__ == "__main__":
    from tests.frozen import record  # so that a pickle names this module, and not __main__

    for call in sys.argv[1:]:
        record.add(call)
