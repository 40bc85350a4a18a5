"""Whole-job steps, and plans that change in mid-run."""

import pickle
from itertools import islice

import numpy as np

import croupier as cr
from benchmarks.measure import Row, drain, peak_bytes, seconds, standard_lengths

SOURCES = [part.shuffle() for part in cr.parts([10**14] * 10)]
PER_RANK, STEPS = 32, 20_000


def mix(weights):
    return cr.mix(SOURCES, weights, size=10**15)


def first_step(make, position):
    def work():
        sampler = make()
        sampler.seek(position)
        sampler.load_state_dict(sampler.state_dict())
        next(iter(sampler))

    return work


def split_rows():
    def sampler(size, ranks, is_split):
        order, seat = cr.indices(size).shuffle(), {"rank": 1, "world_size": ranks}
        if is_split:
            return cr.Sampler(order.batch(PER_RANK * ranks), split=cr.Split(), **seat)
        return cr.Sampler(order, batch_size=PER_RANK, **seat)

    for ranks in (8, 4096):
        samplers = [sampler(10**15, ranks, is_split) for is_split in (True, False)]
        split, plain = seconds(
            *(lambda s=s: drain(s.set_epoch(0) or islice(s, STEPS)) for s in samplers)
        )
        work = (
            f"A rank's 32 samples under `Split()` on {ranks:,} ranks: time ÷ that of `batch_size=`"
        )
        yield Row(work, split / plain, "≤", 1.5)
    huge, small = seconds(
        *(first_step(lambda n=n: sampler(n, 8, True), n // 512) for n in (10**15, 10**7))
    )
    yield Row(
        "Load and first step under a split, 10^15 samples: time ÷ that of 10^7",
        huge / small,
        "≤",
        2,
    )


def changed(changes, draws=64):
    """A plan whose weights are new in each stage, and each source's due."""
    weights = np.random.default_rng(0).integers(1, 100, (changes + 1, len(SOURCES)))
    plan = mix(weights[0])
    for change in range(1, changes + 1):
        plan = plan.then(mix(weights[change]), at=change * draws)
    shares = weights[:-1] / weights[:-1].sum(axis=1, keepdims=True)
    return plan, draws * shares.sum(axis=0)


def save_and_load(changes):
    plan, _ = changed(changes)
    return hash(plan), hash(pickle.loads(pickle.dumps(plan)))


def lazy_rows():
    old, new = mix(range(1, 11)), mix(range(10, 0, -1))
    far, near = seconds(
        *(first_step(lambda at=at: cr.Sampler(old.then(new, at=at)), at) for at in (10**14, 1000))
    )
    yield Row("A change at 10^14, and the next step: time ÷ that at 1,000", far / near, "≤", 2)

    many, few = seconds(lambda: save_and_load(10_000), lambda: save_and_load(1000), rounds=2)
    work = "10,000 changes, made, fingerprinted, pickled and loaded"
    yield Row(f"{work}: time ÷ that of 1,000", many / few, "≤", 13)
    yield Row(
        f"{work}: peak memory", peak_bytes(lambda: save_and_load(10_000)) / 1e6, "<", 100, " MB"
    )

    def steps(plan):
        sampler = cr.Sampler(plan, split=cr.Split())
        sampler.seek(1000)
        drain(islice(sampler, 4000))

    plain = new.batch(256)
    later = old.batch(256).then(plain, at=1000)
    within, without = seconds(lambda: steps(later), lambda: steps(plain))
    yield Row("Steps within a long stage: time ÷ the plain plan's", within / without, "≤", 1.3)

    plan, due = changed(10_000)
    sampler = cr.Sampler(plan)
    sampler.seek(10_000 * 64)
    ahead = np.array([round(passes * 10**14) for passes in sampler.passes().values()]) - due
    listed = ", ".join(f"{each:+.0f}" for each in ahead)
    # A stage ends within a draw or so of its due, so by chance 10,000 stray by about 100.
    work = (
        f"After 10,000 stages of 64 draws, the sources are {listed} from their due of about 64,000"
    )
    yield Row(f"{work}: the farthest", abs(ahead).max(), "<", 300, " draws")


def rows():
    yield from split_rows()
    yield from lazy_rows()
    lengths = standard_lengths()
    order = cr.indices(lengths).shuffle()
    running = cr.batch_by_length(order, lengths, 16_384)

    def change():
        smaller = cr.batch_by_length(order, lengths, 8192)
        running.then(smaller, at=len(running) // 2).length(0)

    changing, planning = seconds(change, lambda: len(cr.batch_by_length(order, lengths, 16_384)))
    yield Row("A new budget in mid-epoch: time ÷ that of planning one", changing / planning, "≤", 3)
    many, few = seconds(
        *(
            lambda n=n: cr.mix(
                [part.shuffle() for part in cr.parts([10**6] * n)], size=10**6
            ).to_numpy()
            for n in (10**4, 100)
        ),
        rounds=2,
    )
    yield Row("10^6 draws from 10^4 shuffled sources: time ÷ that from 100", many / few)
