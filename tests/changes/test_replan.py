"""Changing the plan of a running sampler."""

from itertools import islice
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

import croupier as cr
from tests import launch
from tests.plans import flat, job

ORDER = cr.indices(60).shuffle()


@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str
)
def test_a_tracked_loader_throws_away_what_it_has_prefetched(workers):
    sampler, seen = cr.Sampler(ORDER.batch(2), split=cr.Split()), []
    loader = sampler.track(DataLoader(range(60), batch_sampler=sampler, collate_fn=list, **workers))
    sizes = {3: 5, 4: 7, 11: 20}  # the last is at the first epoch's end
    for _ in sampler.epochs(2):
        for batch in loader:
            seen.append(batch)
            assert sampler.total() == len(batch)
            if size := sizes.get(len(seen)):
                sampler.replan(sampler.plan.then(ORDER.batch(size), at=sampler.state_dict()))
    assert list(map(len, seen)) == [2, 2, 2, 5, *[7] * 7, 20, 20, 20]
    assert flat(seen) == ORDER.cycle(120).to_numpy().tolist()


def test_a_refused_plan_leaves_the_sampler_as_it_was():
    lengths = [1] * 60 + [9]
    sampler = cr.Sampler(ORDER.batch(2), split=cr.Split(lengths, budget=2))
    steps = iter(sampler)
    seen, state = list(islice(steps, 3)), sampler.state_dict()
    for plan, error in [
        (ORDER.batch(3), cr.StateError),
        (sampler.plan.skip(1, at=2), cr.StateError),
        (sampler.plan.then(cr.indices(61).batch(2), at=3), ValueError),
        ("a plan", TypeError),
    ]:
        with pytest.raises(error):
            sampler.replan(plan)
        assert (sampler.plan, sampler.state_dict()) == (ORDER.batch(2), state)
    assert sorted(flat([*seen, *steps])) == list(range(60))


def test_every_rank_refuses_where_uneven_ranks_stand_apart():
    for sampler in job(cr.indices(5), 2, remainder="uneven"):
        list(islice(steps := iter(sampler), 2))
        with pytest.raises(cr.StateError, match="different places"):
            sampler.replan(sampler.plan.then(cr.indices(9), at=sampler.state_dict()))
        list(steps)
        sampler.replan(sampler.plan.then(cr.indices(9), at=sampler.state_dict()))
        assert len(list(sampler)) == 5 - sampler.rank


def test_removing_a_skip_that_ended_the_epoch_reopens_it():
    sampler, seen = cr.Sampler(cr.indices(6).skip(2, at=4)), []
    for _ in sampler.epochs(1):
        seen += sampler
        sampler.replan(cr.indices(6))
    assert seen == list(range(6))


@pytest.mark.parametrize("is_reversed", [False, True])
def test_each_stage_has_its_own_min_size(is_reversed):
    order = cr.indices(8)
    stages = [order.batch(2), cr.batch_by_length(order, [1] * 8, 2, min_size=2)]
    first, second = stages[:: -1 if is_reversed else 1]
    sampler = job(first.then(second, at=2), 2, split=cr.Split())[0]
    assert [*map(len, sampler)] == [1, 1, 2, 2][:: -1 if is_reversed else 1]


def test_changes_come_in_any_sequence_and_keep_their_places():
    order = cr.indices(20)
    ramp = order.batch(2).then(order.batch(4), at=3)
    plan = ramp.skip(1, at=1)
    assert plan.tolist() == [
        [0, 1],
        [4, 5],
        [6, 7],
        [8, 9, 10, 11],
        [12, 13, 14, 15],
        [16, 17, 18, 19],
    ]
    assert plan == order.batch(2).skip(1, at=1).then(order.batch(4), at=3)
    assert plan.changes == [((0, 1), None, 1), ((0, 3), order.batch(4), None)]
    assert plan.without(plan.changes[0]) == ramp
    assert ramp.without(ramp.changes[0]).cycle(2) == order.batch(2).cycle(2)
    with pytest.raises(ValueError, match=r"has no skip of 1 at position 1.*\.changes"):
        ramp.without(plan.changes[0])
    with pytest.raises(ValueError, match=r"plan.without. then at position 3"):
        ramp.skip(9, at=1)


def test_a_split_need_not_fit_samples_that_only_the_past_held():
    lengths = [9, 1, 1, 1]
    plan = cr.indices(4).batch(1).then(cr.subset([1, 2, 3]).batch(1), at=0)
    assert flat(list(cr.Sampler(plan, split=cr.Split(lengths, budget=2)))) == [1, 2, 3]


def test_changes_still_to_come_may_be_edited_and_removed():
    plain = cr.indices(6)
    sampler = cr.Sampler(plain.skip(4, at=2))
    steps = iter(sampler)
    assert (list(islice(steps, 2)), sampler.remaining) == ([0, 1], 0)
    sampler.replan(plain.skip(1, at=3))
    assert (sampler.remaining, list(steps)) == (3, [2, 4, 5])


def test_skipping_the_rest_ends_the_pass_and_a_broken_one_carries_on():
    sampler = cr.Sampler(cr.indices(6))
    list(islice(sampler, 2))
    sampler.replan(sampler.plan.skip(1, at=2))
    steps = iter(sampler)
    assert next(steps) == 3
    sampler.replan(sampler.plan.skip(2, at=3))
    assert (list(steps), list(sampler), sampler.epoch) == ([], list(range(6)), 1)


def test_a_step_that_has_begun_ends_as_it_began():
    sampler = cr.Sampler(cr.indices(12).batch(4), split=cr.Split(micro_batches=2))
    parts, larger = iter(sampler.track(sampler, flat=True)), cr.indices(12).batch(8)
    assert next(parts) == [0, 1]
    with pytest.raises(cr.StateError, match="after its last micro-batch"):
        sampler.replan(sampler.plan.then(larger, at=sampler.state_dict()))
    sampler.replan(sampler.plan.then(larger, at=1))
    assert (sampler.state_dict()["position"], sampler.remaining) == (0, 2)
    assert [(part, sampler.state_dict()["position"], sampler.total()) for part in parts] == [
        ([2, 3], 1, 4),
        ([4, 5, 6, 7], 1, 8),
        ([8, 9, 10, 11], 2, 8),
    ]


def test_two_real_ranks_replan_and_are_caught_where_they_differ():
    assert launch.run(2, Path(__file__).with_name("two_ranks.py")).count("all held") == 2


def test_a_lower_budget_need_fit_only_the_stages_from_the_loaded_place_on():
    plan = cr.indices(4).batch(1).then(cr.subset([1, 2, 3]).batch(1), at=2)
    fresh, resumed = (cr.Sampler(plan, split=cr.Split([9, 1, 1, 1], budget=2)) for _ in range(2))
    resumed.load_state_dict({**fresh.state_dict(), "position": 2})
    assert flat(list(resumed)) == [2, 3]
    with pytest.raises(ValueError, match=r"lengths\[0\] is 9"):
        next(iter(fresh))
