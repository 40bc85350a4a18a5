"""Records pickled samplers, and what each does when it wakes up.

python -m tests.frozen.samplers 0.2

It only ever adds to samplers.jsonl: every sampler below, under the release's name.
"""

import base64
import json
import lzma
import pickle
import sys
from itertools import islice
from pathlib import Path

import croupier as cr

RECORDS = Path(__file__).with_name("samplers.jsonl")


class Loader:
    """The least that can be tracked. It spares these records a framework."""

    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        return iter(self.sampler)


def after(steps, sampler):
    list(islice(sampler, steps))
    return sampler


def loaded(sampler, epoch, position):
    sampler.load_state_dict({**sampler.state_dict(), "epoch": epoch, "position": position})
    return sampler


def pinned(sampler):
    sampler.set_epoch(sampler.epoch)
    return sampler


def sought(sampler, step):
    sampler.seek(step)
    return sampler


def samplers():
    order = cr.indices(23).shuffle(seed=1)
    packs = cr.pack(order, [1 + index * 5 % 7 for index in range(23)], 14)

    def plain(**options):
        return cr.Sampler(order, batch_size=2, rank=1, world_size=3, **options)

    def splitting():
        return cr.Sampler(packs, rank=2, world_size=3)

    def tracked(sampler, **options):
        return sampler.track(Loader(sampler), **options)

    def whole_steps(**options):
        return cr.Sampler(order.batch(6), split=cr.Split(**options), rank=1, world_size=2)

    def replanned(sampler, new):
        sampler.replan(sampler.plan.then(new, at=sampler.state_dict()).skip(1, at=(1, 1)))
        return sampler

    return {
        "fresh": plain(),
        "fresh, finding its own rank": cr.Sampler(order),
        "loaded": loaded(plain(remainder="pad"), 2, 7),
        "loaded at an end": loaded(plain(), 2, 23),
        "loaded at an end, and pinned": pinned(loaded(plain(), 2, 23)),
        "after a seek": sought(plain(remainder="drop"), 2),
        "in mid-pass": after(2, plain()),
        "in mid-pass after a load": after(1, loaded(plain(), 1, 5)),
        "in mid-pass, finding its own rank": after(3, cr.Sampler(order, batch_size=4)),
        "finished": after(4, plain(remainder="uneven")),
        "between split final batches": after(len(splitting()) - 1, splitting()),
        "after split final batches": after(len(splitting()), splitting()),
        "through a loader": tracked(plain()),
        "through a loader, in mid-pass": after(2, tracked(plain())),
        "with a split": whole_steps(),
        "with a split, in mid-pass": after(2, whole_steps(micro_batches=2)),
        "with a split, finished": after(4, whole_steps()),
        "with min_size": loaded(plain(min_size=2), 1, 12),
        "within a flat step": after(3, tracked(whole_steps(micro_batches=2), flat=True)),
        "after a flat step": after(4, tracked(whole_steps(micro_batches=2), flat=True)),
        "replanned": replanned(after(2, whole_steps()), order.batch(4)),
        "replanned, without a split": replanned(after(1, plain()), cr.indices(25).shuffle(seed=2)),
        "replanned at an end": replanned(after(4, whole_steps()), order.batch(4)),
    }


def observe(steps):
    sampler = steps.sampler
    padding = None if "split=" in repr(sampler) else sampler.padding
    before = [repr(sampler), sampler.state_dict(), len(steps), sampler.remaining, padding]
    return [*before, *([list(steps), sampler.state_dict()] for _ in range(2))]


def read():
    return [json.loads(line) for line in RECORDS.read_text().splitlines()]


def add(release):
    with RECORDS.open("a") as file:
        for name, sampler in samplers().items():
            saved = base64.b64encode(lzma.compress(pickle.dumps(sampler))).decode()
            seen = observe(pickle.loads(pickle.dumps(sampler)))
            record = {"name": name, "release": release, "seen": seen, "pickle": saved}
            print(json.dumps(record), file=file)


if __name__ == "__main__":
    from tests.frozen import samplers as module  # so that a pickle does not name __main__

    module.add(sys.argv[1])
