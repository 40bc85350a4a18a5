"""Plans made from other batching plans."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from benchmarks.measure import standard_lengths
from benchmarks.quality import has_trend_or_cycle
from tests.plans import BATCHED, batched, items_of, job, maybe, per_sample, quietly, some


def stream_of(plan, count):
    batches, epoch = [], 0
    while len(batches) < count:
        batches, epoch = batches + plan.tolist(epoch), epoch + 1
    return batches[:count]


def singles(size, start=0):
    return cr.batch_by_group(cr.indices(size, start=start), [0] * (start + size), 1)


@given(batched.filter(len), st.integers(0, 20))
def test_cycle_has_one_length_and_loses_nothing(plan, size):
    cycle, stream = plan.cycle(size), stream_of(plan, 4 * size)
    for epoch in (3, 0, 2):
        assert cycle.length(epoch) == size
        assert cycle.tolist(epoch) == stream[epoch * size : (epoch + 1) * size]


def test_whole_passes_of_a_fixed_plan_are_the_same_in_every_epoch():
    fixed, shuffled = cr.indices(6).batch(2), cr.indices(6).shuffle().batch(2)
    assert [size for size in range(8) if fixed.cycle(size)._plan.facts.same_every_epoch] == [
        0,
        3,
        6,
    ]
    assert not shuffled.cycle(3)._plan.facts.same_every_epoch


def test_an_endless_cycle_is_lazy():
    plan = cr.pack(cr.indices(50).shuffle(), [3] * 50, 10)
    sampler = cr.Sampler(plan.cycle(10**15))
    sampler.seek(17 * 10**12 + 2)
    assert next(iter(sampler)) == plan.tolist(10**12)[2]


def test_cycling_a_plan_that_has_run_dry_is_an_error():
    plan = cr.batches_from(lambda epoch: [] if epoch else [[0]], name="once")
    with pytest.raises(ValueError, match="no batch in 1000 epochs"):
        plan.cycle(2).tolist()


@given(batched.filter(len), some, some)
def test_mixed_batches_keep_their_shares_and_their_sources_order(plan, weight, other):
    mix = cr.mix_batches([plan, singles(3, 100)], [weight, other], num_batches=weight + other)
    own = [[batch for batch in mix.tolist(epoch) if batch[0] < 100] for epoch in range(5)]
    assert [len(each) for each in own] == [weight] * 5
    assert [batch for each in own for batch in each] == stream_of(plan, 5 * weight)


def test_without_weights_a_mix_holds_every_batch_once():
    assert sorted(cr.mix_batches([singles(3), singles(4, 3)]).tolist(1)) == singles(7).tolist()


@given(st.integers(0, 64), per_sample(99), some, maybe)
def test_balance_sorts_each_window_into_runs(size, costs, group, window):
    items = [
        item for (item,) in cr.balance(singles(size), costs, group=group, window=window).tolist()
    ]
    span = group * (window or 64)
    for start in range(0, size, span):
        own = items[start : start + span]
        assert sorted(own) == list(range(start, start + len(own)))
        runs = [sorted(costs[own[at : at + group]]) for at in range(0, len(own), group)]
        assert [
            cost for run in sorted(runs, key=lambda r: (r[0], r[-1])) for cost in run
        ] == sorted(costs[own])


def test_no_rank_waits_for_the_slowest():
    costs = np.array([1, 9, 1, 9])
    steps = zip(*job(cr.balance(singles(4), costs, group=2), 2), strict=True)
    assert sorted(costs[np.ravel(step)].tolist() for step in steps) == [[1, 1], [9, 9]]


def test_in_a_mix_each_batch_is_costed_by_its_own_kind():
    costs = [1, 5, 1, 5, 6, 10]
    padded = cr.batch_by_length(cr.indices(2), costs, 10)
    packed = cr.pack(cr.indices(2, start=2), costs, 10)
    plan = cr.balance(cr.mix_batches([padded, packed, singles(2, 4)]), costs, group=2)
    assert sorted(sorted(np.concatenate(plan.tolist()[at : at + 2])) for at in (0, 2)) == [
        [0, 1, 5],
        [2, 3, 4],
    ]


def test_balance_evens_out_a_quadratic_cost_and_keeps_a_random_order():
    lengths = standard_lengths(300_000)
    batches = cr.batch_by_length(cr.indices(len(lengths)).shuffle(), lengths, 16_384)
    plan = cr.balance(batches, lengths**2, group=8)
    assert sorted(plan.tolist(1)) == sorted(batches.tolist(1))
    costs = np.array([len(batch) * lengths[batch].max() ** 2 for batch in plan.tolist(1)])
    steps = costs[: len(costs) // 8 * 8].reshape(-1, 8)
    assert steps.max(axis=1).sum() / steps.mean(axis=1).sum() <= 1.005
    assert not has_trend_or_cycle(steps.max(axis=1))


def test_dropping_the_last_step_of_a_balanced_plan_starves_no_sample():
    singles_shuffled = cr.batch_by_group(cr.indices(43).shuffle(), [0] * 43, 1)
    plan = cr.balance(singles_shuffled, range(43), group=8)
    seen = {item for epoch in range(10) for (item,) in plan.tolist(epoch)[:40]}
    assert seen == set(range(43))


@given(batched, some, st.integers(0, 2))
def test_interleave_gives_each_rank_one_unbroken_run(plan, runs, epoch):
    turns = plan.interleave(runs)
    batches = turns.tolist(epoch)
    assert [batch for run in range(runs) for batch in batches[run::runs]] == plan.tolist(epoch)
    assert turns._plan.order is plan._plan.order


def test_interleave_is_lazy_over_lazy_batches():
    plan = cr.indices(10**15).batch(2).interleave(4)
    assert plan.take([1, len(plan) - 1]) == [
        [10**15 // 4, 10**15 // 4 + 1],
        [10**15 - 2, 10**15 - 1],
    ]


def test_with_windows_each_rank_reads_shards_of_its_own():
    order = cr.indices(3200).shuffle(blocks=100, window=2)
    plan = cr.batch_by_length(order, standard_lengths(3200), 8192, window=200).interleave(4)
    reads = [{sample // 100 for batch in own for sample in batch} for own in job(plan, 4)]
    assert sum(map(len, reads)) <= 32 + 3 * 2


@pytest.mark.parametrize(
    "kind", [kind for kind in BATCHED if kind.startswith(("pack", "batch_by"))]
)
@given(data=st.data())
def test_batches_depend_on_the_items_alone(kind, data):
    plan = data.draw(BATCHED[kind])
    again = quietly(plan._plan.call.again)(cr.subset(items_of(cr.Order(plan._plan.order), 2)))
    assert again.tolist() == plan.tolist(2)
