"""What a state costs to take, and to look things up from."""

import numpy as np

import croupier as cr
from benchmarks.measure import Row, seconds

SIZES = {"web": 6 * 10**11, "code": 3 * 10**11, "books": 10**11}
SOURCES = {name: part.shuffle() for name, part in cr.parts(SIZES).items()}
WEIGHTS = np.random.default_rng(0).random((1001, len(SIZES))) + 0.1


def stage(number, size=10**12):
    return cr.mix(SOURCES, WEIGHTS[number], size=size).batch(1024)


def whole_steps(plan):
    return cr.Sampler(plan, split=cr.Split(), rank=0, world_size=8)


def replanned(count):
    sampler = whole_steps(stage(0))
    steps = iter(sampler)
    for number in range(1, count + 1):
        next(steps)
        sampler.replan(sampler.plan.then(stage(number), at=sampler.state_dict()))
    return sampler


def scheduled(size=10**12):
    plan = stage(0, size)
    for number in range(1, 1001):
        plan = plan.then(stage(number, size), at=number * (size // 1024 // 1001))
    return plan


def rows():
    many, few = replanned(1000), replanned(10)
    after_many, after_few = seconds(many.state_dict, few.state_dict)
    yield Row(
        "`state_dict()` after 1,000 replans: time ÷ that after 10", after_many / after_few, "≤", 2
    )
    yield Row("The same: its size", len(many.state_dict()["plan"]) / 1000, "<", 400, " kB")

    sampler = whole_steps(plan := scheduled())
    sampler.seek(len(plan))
    text = sampler.state_dict()["plan"]
    steps = (
        lambda k=k: whole_steps(cr.loads(text)).step(k) for k in (0, len(plan) // 2, len(plan) - 1)
    )
    building, *finding = seconds(scheduled, *steps, rounds=3)
    work = "From a state to any step of 10^12 draws with 1,000 changes: time ÷ building the plan"
    yield Row(work, max(finding) / building, "≤", 2)

    deals = [whole_steps(each).deal(0) for each in (plan, scheduled(10**8))]
    long, short = seconds(
        *(lambda d=d: list(d.places_of(d.step(50_000, 3)[0])) for d in deals), rounds=3
    )
    yield Row(
        "Finding a sample among those 10^12 draws: time ÷ that among 10^8", long / short, "≤", 2
    )
