"""The time that each way of batching takes to a loss. docs/training.md gives the method.

With a model of GPT-2's size, on a GPU: python -m benchmarks.training gpt2
"""

import bisect
import itertools
import json
import math
import random
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from transformers.trainer_pt_utils import BatchRebalanceSampler, LengthGroupedSampler

import croupier as cr
from benchmarks.measure import Row
from benchmarks.transformer import Transformer, collate_padded, paragraphs
from croupier.frameworks.torch import collate_packed


class Setting(NamedTuple):
    device: str
    layers: int
    width: int
    heads: int
    context: int
    batch: int  # samples in an update, on average
    updates: int  # in the one epoch
    rate: float
    held_out: int  # samples


SETTINGS = {
    "small": Setting("cpu", 2, 64, 2, 512, batch=32, updates=400, rate=5e-3, held_out=256),
    "gpt2": Setting("cuda", 12, 768, 12, 1024, batch=128, updates=250, rate=6e-4, held_out=1024),
}
SEEDS = range(4)
CUTS, TRIAL_UPDATES = [1, 2, 4, 8, 16, 32], 4
EVALUATIONS, TURNS = 10, 100  # in an epoch
MOST_EPOCHS, TOLERANCE = 1.3, 1.001
CURVES = Path(__file__).parents[1] / "build" / "training"


class Job:
    """One seed's samples. Each way yields an epoch of updates, each a list of micro-batches that
    take about as much memory as `rows` samples of the full context, or less."""

    def __init__(self, setting, texts, seed):
        self.setting, self.seed = setting, seed
        chosen = random.Random(seed).sample(texts, setting.batch * setting.updates)
        self.samples = [torch.tensor(list(text)) for text in chosen]
        self.lengths = np.array([len(text) for text in chosen])
        self.order = cr.indices(chosen).shuffle(seed=seed)
        # The limits that give the two planners as many updates as the other ways have.
        self.budget = self._least_limit(cr.batch_by_length, setting.updates)
        self.packs = int(self.lengths.sum()) // (setting.updates * setting.context)
        self.capacity = self._least_limit(cr.pack, setting.updates * self.packs)

    def _least_limit(self, planner, most):
        def is_enough(limit):
            return len(planner(self.order, self.lengths, limit)) <= most

        limits = range(self.setting.context, self.setting.context * self.setting.batch + 1)
        return limits[bisect.bisect_left(limits, True, key=is_enough)]

    def fixed(self, epoch, rows):
        return (runs(batch, rows) for batch in deal(self.order.batch(self.setting.batch), epoch))

    def grouped(self, epoch, rows):
        generator = torch.Generator().manual_seed(self.seed + len(SEEDS) * epoch)
        size, lengths = self.setting.batch, self.lengths.tolist()
        order = list(LengthGroupedSampler(size, lengths=lengths, generator=generator))
        return (runs(batch, rows) for batch in runs(order, size))

    def rebalanced(self, epoch, rows):
        """It is given the order of the fixed batches, so that chance cannot part them."""
        order, size = np.array(list(deal(self.order, epoch))), self.setting.batch
        options = {"dp_size": 1, "grad_accum": size // rows, "shuffle": False}
        sampler = BatchRebalanceSampler(self.lengths[order].tolist(), size, **options)
        parts = (order[part].tolist() for part in sampler)
        return zip(*[parts] * (size // rows), strict=True)

    def by_length(self, epoch, rows):
        for batch in deal(cr.batch_by_length(self.order, self.lengths, self.budget), epoch):
            yield runs(batch, rows * self.setting.context // self.lengths[batch].max())

    def packed(self, epoch, rows):
        plan = cr.pack(self.order, self.lengths, self.capacity)
        for packs in deal(plan, epoch, batch_size=self.packs):
            yield [list(itertools.chain(*part)) for part in runs(packs, rows)]

    def split(self, epoch, rows):
        split = cr.Split(self.lengths, budget=rows * self.setting.context, padded=True)
        return deal(self.order.batch(self.setting.batch), epoch, split=split)


def deal(plan, epoch, **options):
    sampler = cr.Sampler(plan, **options)
    sampler.set_epoch(epoch)
    return sampler


def runs(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


FIXED, ACCUMULATED, SPLIT = "Fixed batches", "Fixed batches, accumulated", "`Split`"
REBALANCED = "`BatchRebalanceSampler`"
PEERS = {
    FIXED: Job.fixed,
    ACCUMULATED: Job.fixed,
    "`LengthGroupedSampler`": Job.grouped,
    REBALANCED: Job.rebalanced,
}
OURS = {"`batch_by_length`": Job.by_length, "`pack`": Job.packed, SPLIT: Job.split}
WAYS = PEERS | OURS
TWINS = [FIXED, ACCUMULATED, REBALANCED]  # they make the very updates of SPLIT


class Run:
    """One model, trained in one way."""

    def __init__(self, job, way, rows):
        self.job, self.setting = job, job.setting
        self.updates = (update for epoch in itertools.count() for update in way(job, epoch, rows))
        self.collate = collate_packed if way is Job.packed else collate_padded
        device, layers, width, heads, context, *_ = job.setting
        torch.manual_seed(job.seed)
        with torch.device(device):
            self.model = Transformer(layers, width, heads, context)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), betas=(0.9, 0.95), fused=True)
        self.seconds = self.tokens = self.slots = self.count = 0

    @property
    def epochs(self):
        return self.tokens / self.job.lengths.sum()

    def clock(self):
        if self.setting.device == "cpu":
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    def loss(self, batch):
        device = self.setting.device
        tensors = {name: each for name, each in batch.items() if torch.is_tensor(each)}
        moved = {name: each.to(device, non_blocking=True) for name, each in tensors.items()}
        return self.model(**batch | moved)

    def learn(self, update):
        lengths = self.job.lengths[list(itertools.chain(*update))]
        self.tokens += int(lengths.sum())
        self.count += 1
        for part in update:
            batch = self.collate([self.job.samples[index] for index in part])
            self.slots += batch["input_ids"].numel()
            (self.loss(batch) / int((lengths - 1).sum())).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1)
        warm, cosine = min(10 * self.epochs, 1), math.cos(math.pi * min(self.epochs, 1))
        self.optimizer.param_groups[0]["lr"] = self.setting.rate * warm * (0.55 + 0.45 * cosine)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def advance(self, epochs):
        start = self.clock()
        while self.epochs < epochs:
            self.learn(next(self.updates))
        self.seconds += self.clock() - start

    def point(self, held_out):
        with torch.no_grad():
            loss = sum(self.loss(collate_padded(part)) for part in runs(held_out, 16)).item()
        loss /= sum(len(sample) - 1 for sample in held_out)
        return self.seconds, self.tokens, loss, 1 - self.tokens / self.slots, self.count


def fastest_rows(job, way):
    """The one thing that is tuned, by time alone: it changes no update's gradient.

    The sizes take turns, and the slowest drops out of each round, so close ones are timed longest.
    """
    sizes, chance = [job.setting.batch // cut for cut in CUTS], random.Random(0)
    trials = {rows: (Run(job, way, rows), list(way(job, 0, rows))) for rows in sizes}
    while len(trials) > 1:
        for place in chance.choices(range(job.setting.updates - 1), k=TRIAL_UPDATES):
            for run, updates in trials.values():
                start = run.clock()
                run.learn(updates[place])
                run.seconds += run.clock() - start
        del trials[max(trials, key=lambda rows: trials[rows][0].seconds)]
    return next(iter(trials))


def race(job, rows, held_out):
    """One seed's points, by way. The ways take turns, so that a busy spell hits all alike."""
    running = {name: Run(job, way, rows[name]) for name, way in WAYS.items()}
    points = {name: [] for name in running}
    for turn in range(1, round(TURNS * MOST_EPOCHS) + 1):
        for run in running.values():
            run.advance(turn / TURNS)
        if turn % (TURNS // EVALUATIONS) == 0:
            for name, run in running.items():
                points[name].append(run.point(held_out))
            running = {
                name: run
                for name, run in running.items()
                if name not in TWINS and (turn < TURNS or time_to(points, name) == math.inf)
            }
    return points


def races(setting):
    torch.set_num_threads(1)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would plan anew for every shape
    texts, held_out = paragraphs(setting.context)
    held_out = sorted(random.Random(0).sample(held_out, setting.held_out), key=len)
    held_out = [torch.tensor(list(text)) for text in held_out]
    jobs = [Job(setting, texts, seed) for seed in SEEDS]
    rows = {name: fastest_rows(jobs[0], way) for name, way in WAYS.items() if name != FIXED}
    return (race(job, rows | {FIXED: setting.batch}, held_out) for job in jobs)


def curve(points, name):
    """Seconds, tokens, loss, padding and updates, each by evaluation.

    A twin runs to its first evaluation only. From there it follows SPLIT, at its own pace.
    """
    if name not in TWINS:
        return np.transpose(points[name])
    seconds, tokens, losses, _, updates = np.transpose(points[SPLIT])
    own_seconds, _, own_loss, padding, _ = points[name][0]
    if not math.isclose(own_loss, losses[0], rel_tol=TOLERANCE - 1):
        raise ValueError(f"{name} came to a loss of {own_loss}, but {SPLIT} to {losses[0]}")
    paced = seconds * own_seconds / seconds[0]
    return np.array([paced, tokens, losses, np.full_like(losses, padding), updates])


def goal(points):
    return curve(points, SPLIT)[2, EVALUATIONS - 1] * TOLERANCE


def time_to(points, name):
    """When the loss, joined by straight lines, first meets the goal."""
    seconds, _, losses, *_ = curve(points, name)
    if not (is_there := losses <= goal(points)).any():
        return math.inf
    around = [is_there.argmax(), max(is_there.argmax() - 1, 0)]
    return np.interp(goal(points), losses[around], seconds[around])


def sooner(seeds, name):
    """Than fixed batches, in each seed; 0 where the goal is not reached."""
    return np.array([time_to(points, FIXED) / time_to(points, name) for points in seeds])


def rows(setting="small"):
    CURVES.mkdir(parents=True, exist_ok=True)
    seeds = []
    for points in races(SETTINGS[setting]):
        seeds.append(points)
        (CURVES / f"{setting}.json").write_text(json.dumps(seeds))
    speeds = {name: np.median(sooner(seeds, name)) for name in WAYS}
    for name in list(WAYS)[1:]:
        target = ("≥", 2.5) if name == SPLIT else ()
        yield Row(f"{name}: speed to the loss ÷ fixed batches'", speeds[name], *target)
    ours, theirs = (max(speeds[name] for name in side) for side in (OURS, PEERS))
    yield Row("Time to the loss: croupier's best way ÷ the best peer", theirs / ours, "<", 1)


if __name__ == "__main__":
    for row in rows(sys.argv[1]):
        print(f"{row.work}: {row.value:.3f}{row.unit}")
