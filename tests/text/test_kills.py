"""A job is killed among scheduled changes, replans and skips, and resumes from its first script."""

import json
from contextlib import suppress
from random import Random

import pytest

import croupier as cr

PARTS, STEPS = cr.parts({"web": 50, "code": 23, "books": 9}), 60


def stage(random):
    names = random.sample([*PARTS], random.randint(1, 3))
    sources = {name: PARTS[name][: random.choice([None, 8])].shuffle() for name in names}
    weights = [random.randint(1, 5) for _ in names]
    return cr.mix(sources, weights, size=random.choice([240, 300])).batch(random.choice([4, 6, 12]))


def changed(plan, random, at):
    """With one change more or less, unless that is refused."""
    later = [change for change in getattr(plan, "changes", ()) if change.at > at]
    with suppress(ValueError):
        if later and random.random() < 0.3:
            return plan.without(random.choice(later))
        return plan.then(stage(random), at=at) if random.random() < 0.6 else plan.skip(2, at=at)
    return plan


def script(seed):
    plan = stage(random := Random(seed))
    for _ in range(4):
        plan = changed(plan, random, (random.randrange(3), random.randrange(14)))
    return plan


def run(seed, deaths):
    fate, steps, state = Random(seed), [], None
    while len(steps) < STEPS:
        size = fate.choice([1, 2])
        ranks = [
            cr.Sampler(script(seed), split=cr.Split(), rank=rank, world_size=size)
            for rank in range(size)
        ]
        for sampler in ranks if state else ():
            sampler.load_state_dict(state)
        for step in (step for _ in range(STEPS) for step in zip(*ranks, strict=True)):
            steps.append(sorted(sample for own in step for sample in own))
            for sampler in ranks:
                random, now = Random(f"{seed} {len(steps)}"), sampler.state_dict()
                at = now["epoch"], now["position"] + random.choice([0, 0, 2, 7])
                if random.random() < 0.25:
                    sampler.replan(changed(sampler.plan, random, at))
            if len(steps) == STEPS or fate.random() < deaths:
                break
        state = json.loads(json.dumps(ranks[-1].state_dict()))
    return steps, state


@pytest.mark.parametrize("seed", range(8))
def test_kills_change_no_step_and_the_last_state_tells_them_all(seed):
    (whole, _), (steps, state) = run(seed, deaths=0), run(seed, deaths=0.1)
    plan = cr.loads(state["plan"])
    told = [
        sorted(step) for epoch in range(state["epoch"] + 1) for step in plan.tolist(epoch=epoch)
    ]
    assert steps == whole == told[:STEPS]
    assert '"replan": true' in state["plan"]
