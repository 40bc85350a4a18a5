"""What `Loader` costs beside torch's own, in the CPU time of the process and its workers."""

import io
import random
import resource
import time
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import croupier as cr
from benchmarks.measure import Row, drain, seconds
from croupier.frameworks.torch import Loader

BATCH = 64


def with_workers():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


timed = partial(seconds, clock=with_workers, rounds=15)


def sampler_of(data):
    return cr.Sampler(cr.indices(data).shuffle().batch(BATCH), split=cr.Split())


def ours(data, **options):
    return lambda: drain(Loader(data, sampler_of(data), **options))


def bare(data, **options):
    return lambda: drain(DataLoader(data, BATCH, shuffle=True, **options))


def saving(loader):
    for _ in loader:
        loader.state_dict()


def reseed():
    for seed in range(1000):
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)


class Jpegs:
    """Small photographs, in effect: smooth colours with some grain."""

    def __init__(self, side, count):
        generator, self.files, self.side = np.random.default_rng(0), [], side
        for _ in range(count):
            coarse = Image.fromarray(generator.integers(32, 224, (8, 8, 3), np.uint8))
            pixels = coarse.resize((side, side)) + generator.integers(0, 32, (side, side, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)
            self.files.append(file.getvalue())

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        crop = self.side * 7 // 8
        left, top = torch.randint(self.side - crop + 1, (2,)).tolist()
        image = Image.open(io.BytesIO(self.files[index])).crop((left, top, left + crop, top + crop))
        return torch.from_numpy(np.array(image)).permute(2, 0, 1).float().div(255)


def rows():
    torch.set_num_threads(1)
    data = range(20_000)
    for workers in (0, 2):
        own, theirs = timed(
            ours(data, seed=None, num_workers=workers), bare(data, num_workers=workers)
        )
        work = f"`seed=None`, integers, {workers} workers: speed ÷ a `DataLoader`'s"
        yield Row(work, theirs / own, "≥", 0.95)

    few = range(10_000)
    seeded, unseeded, reseeds = timed(ours(few), ours(few, seed=None), reseed)
    work = "Seeding a draw: time ÷ that of `random.seed`, `np.random.seed` and `torch.manual_seed`"
    yield Row(work, (seeded - unseeded) / len(few) / (reseeds / 1000), "≤", 1)

    for side in (64, 256):
        images = Jpegs(side, count=2**16 // side)
        own, theirs = timed(ours(images), bare(images))
        work = f"Seeded, decoding and cropping JPEGs of {side} × {side}: speed ÷ a `DataLoader`'s"
        yield Row(work, theirs / own, "≥", 0.95)

    for workers in (0, 2):
        own, theirs = timed(
            lambda n=workers: saving(Loader(data, sampler_of(data), seed=None, num_workers=n)),
            lambda n=workers: saving(StatefulDataLoader(data, BATCH, shuffle=True, num_workers=n)),
        )
        work = f"`seed=None`, a state at each step, {workers} workers: speed ÷ torchdata's"
        yield Row(work, theirs / own, "≥", 1)
