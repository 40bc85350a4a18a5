"""Shuffling, sharding and resuming."""

import compileall
import resource
import subprocess
import sys
from itertools import islice

import grain
import numpy as np
from torch.utils.data import BatchSampler, DistributedSampler

import croupier as cr
from benchmarks.measure import Row, drain, peak_bytes, seconds

SIZE, BATCH = 10**7, 256
GRAIN_STEPS = 100  # its time per step is constant, and a whole epoch would take minutes


def sampler_of(size, ranks):
    return cr.Sampler(cr.indices(size).shuffle(), batch_size=BATCH, rank=0, world_size=ranks)


def epoch_rows(ranks, against_torch):
    def with_torch():
        drain(BatchSampler(DistributedSampler(range(SIZE), ranks, 0), BATCH, drop_last=False))

    def with_grain():
        order, shard = (
            grain.MapDataset.range(SIZE).shuffle(0),
            grain.sharding.ShardOptions(0, ranks),
        )
        options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
        steps = grain.experimental.ElasticIterator(
            order, BATCH * ranks, shard, read_options=options
        )
        drain(islice(steps, GRAIN_STEPS))

    def only_lists():
        for start in range(0, SIZE, BATCH * ranks):
            np.arange(start, start + BATCH * ranks, ranks).tolist()

    works = [lambda: drain(sampler_of(SIZE, ranks)), with_torch, with_grain, only_lists]
    ours, torch, some_of_grain, floor = seconds(*works)
    all_of_grain = some_of_grain / GRAIN_STEPS * len(sampler_of(SIZE, ranks))
    work = f"One rank of {ranks}, 10^7 samples in lists of 256"
    yield Row(f"{work}: speed ÷ torch's", torch / ours, "≥", against_torch)
    yield Row(f"{work}: speed ÷ grain's", all_of_grain / ours, "≥", 200)
    yield Row(f"{work}: time ÷ that of making the lists alone", ours / floor, "≤", 1.5)


def resuming(size, ranks, times=200):
    state = {**sampler_of(size, ranks).state_dict(), "epoch": 3, "position": size // 2}

    def work():
        for _ in range(times):
            sampler = sampler_of(size, ranks)
            sampler.load_state_dict(state)
            next(iter(sampler))

    return work


def import_seconds(module):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = used()
    subprocess.run([sys.executable, "-c", f"import {module}"], check=True)
    return used() - start


def rows():
    yield from epoch_rows(1, against_torch=4)
    yield from epoch_rows(8, against_torch=30)
    ours, numpy = seconds(
        lambda: cr.indices(SIZE).shuffle().to_numpy(),
        lambda: np.random.default_rng(0).permutation(SIZE),
    )
    yield Row("`shuffle().to_numpy()` at 10^7: speed ÷ NumPy's `permutation`", numpy / ours, "≥", 4)
    huge, small = seconds(resuming(10**15, 4096), resuming(SIZE, 8))
    work = "Load and first batch, 10^15 samples on 4,096 ranks"
    yield Row(f"{work}: time ÷ that of 10^7 on 8", huge / small, "≤", 2)
    yield Row(f"{work}: peak memory", peak_bytes(resuming(10**15, 4096, 1)) / 1e6, "<", 5, " MB")
    compileall.compile_dir(cr.__path__[0], quiet=1)  # as pip has done for NumPy
    ours, numpy = np.min([[*map(import_seconds, ["croupier", "numpy"])] for _ in range(15)], axis=0)
    yield Row("`import croupier`: time ÷ `import numpy`", ours / numpy, "≤", 1.3)
