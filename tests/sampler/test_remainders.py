"""The last steps of an epoch."""

from itertools import accumulate, pairwise, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from tests.plans import flat, job, plans

REMAINDERS = ["spread", "pad", "drop", "uneven"]


def steps_of(plan, ranks, **options):
    return [list(sampler) for sampler in job(plan, ranks, **options)]


def batches_of(sizes):
    rows = [list(range(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]
    return cr.batches_from(lambda epoch: rows, name="listed")


@pytest.mark.parametrize(
    ("remainder", "expected", "padding"),
    [
        ("spread", [[[0], [2, 4]], [[1], [3]]], [0, 0]),
        ("pad", [[[0, 2], [4, 1]], [[1, 3], [0, 2]]], [1, 2]),
        ("drop", [[[0, 2]], [[1, 3]]], [0, 0]),
        ("uneven", [[[0, 2], [4]], [[1, 3]]], [0, 0]),
    ],
)
def test_five_samples_on_two_ranks(remainder, expected, padding):
    samplers = job(cr.indices(5), 2, batch_size=2, remainder=remainder)
    assert [len(sampler) for sampler in samplers] == [len(steps) for steps in expected]
    assert [sampler.padding for sampler in samplers] == padding
    assert [list(sampler) for sampler in samplers] == expected
    assert {sampler.state_dict()["position"] for sampler in samplers} == {5}


def test_spread_shrinks_only_the_last_two_steps_and_pads_only_where_it_must():
    for size, ranks, batch_size in product(range(1, 30), range(1, 9), range(1, 4)):
        samplers = job(cr.indices(size), ranks, batch_size=batch_size)
        steps = [[len(own) for own in step] for step in zip(*samplers, strict=True)]
        assert all(step == [batch_size] * ranks for step in steps[:-2])
        assert all(len(set(step)) == 1 for step in steps[:-1])
        assert 1 <= min(flat(steps)) <= max(flat(steps)) <= batch_size
        least = -size % ranks if batch_size == 1 or size < ranks else 0
        assert sum(sampler.padding for sampler in samplers) == least == sum(flat(steps)) - size


def test_two_samples_on_eight_ranks():
    samplers = job(cr.indices(2), 8)
    assert [len(list(sampler)) for sampler in samplers] == [1] * 8
    assert sum(sampler.padding for sampler in samplers) == 6


@given(st.lists(st.integers(1, 5), min_size=1, max_size=14), st.integers(1, 7))
def test_batches_are_split_with_the_least_padding_that_any_cut_allows(sizes, ranks):
    plan = batches_of(sizes)
    samplers = job(plan, ranks)
    last = sizes[max(-(-len(sizes) // ranks) - 2, 0) * ranks :]
    cuts = [0] if len(last) <= ranks else range(len(last) - ranks, ranks + 1)
    least = min(
        max(ranks - sum(last[cut:]), 0) for cut in cuts if not cut or sum(last[:cut]) >= ranks
    )
    assert sum(sampler.padding for sampler in samplers) == least
    for piece in [piece for sampler in samplers for piece in sampler]:
        assert any(set(piece) <= set(batch) for batch in plan.tolist())


def test_the_step_before_gives_up_a_batch_when_the_last_is_too_small():
    assert steps_of(batches_of([4, 2, 1]), 2) == [[[0, 1], [4, 5]], [[2, 3], [6]]]


def test_class_batches_are_repeated_whole_and_never_split():
    plan = cr.class_batches([0, 0, 1, 1] * 3, classes=2, per_class=2)
    for wrapped in [plan, plan.cycle(3), cr.mix_batches([plan])]:
        samplers = job(wrapped, 2)
        assert [[len(batch) for batch in sampler] for sampler in samplers] == [[4, 4], [4, 4]]
        assert [sampler.padding for sampler in samplers] == [0, 4]


@given(plans, st.integers(1, 5), st.none() | st.integers(1, 3), st.sampled_from(REMAINDERS))
def test_step_seek_and_resume_all_agree_with_an_unbroken_pass(plan, ranks, batch_size, remainder):
    if remainder == "drop" and len(plan) < ranks * (batch_size or 1):
        remainder = "pad"
    options = {"batch_size": batch_size, "remainder": remainder}
    first = job(plan, ranks, **options)[0]
    for rank, sampler in enumerate(job(plan, ranks, **options)):
        passed = [(step, sampler.state_dict()) for step in sampler]
        steps = [step for step, _ in passed]
        assert steps == [first.step(k, rank=rank) for k in range(len(sampler))]
        for k, (_, state) in enumerate(passed[:-1], 1):
            sampler.load_state_dict(state)
            assert (sampler.remaining, list(sampler)) == (len(steps) - k, steps[k:])
            sampler.seek(k)
            assert (sampler.state_dict(), list(sampler)) == (state, steps[k:])


def test_global_batches_are_the_same_while_the_product_is_kept():
    order = cr.indices(100).shuffle()
    found = [
        [sorted(flat(list(step))) for step in zip(*job(order, w, batch_size=8 // w), strict=True)]
        for w in (1, 2, 4)
    ]
    assert found[0] == found[1] == found[2]


def test_drop_refuses_to_leave_no_step():
    with pytest.raises(ValueError, match="leaves no step"):
        cr.Sampler(cr.indices(3), batch_size=2, rank=0, world_size=2, remainder="drop")
    assert list(cr.Sampler(cr.indices(0), batch_size=2, remainder="drop")) == []


def test_drop_after_a_resume_may_leave_an_empty_pass():
    sampler = cr.Sampler(cr.indices(9), batch_size=4, remainder="drop")
    sampler.load_state_dict({**sampler.state_dict(), "position": 6})
    assert (list(sampler), sampler.state_dict()["position"]) == ([], 9)
    assert (len(list(sampler)), sampler.epoch) == (2, 1)


@pytest.mark.parametrize("remainder", ["spread", "pad", "uneven"])
@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
def test_padding_is_never_scored(ranks, remainder):
    samplers = job(cr.indices(5), ranks, remainder=remainder)
    indices, right = samplers[0].collect([[index == 0 for index in each] for each in samplers])
    assert (indices, sum(right) / len(right)) == ([0, 1, 2, 3, 4], 1 / 5)


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_results_of_a_repeated_index_keep_the_plans_order(ranks):
    order = cr.subset([1, 1, 0, 1, 0])
    results = [list(sampler) for sampler in job(cr.indices(5), ranks)]
    assert job(order, ranks)[0].collect(results) == ([0, 0, 1, 1, 1], [2, 4, 0, 1, 3])


def test_collect_covers_what_was_left_after_a_seek_and_can_look_back():
    sampler = cr.Sampler(cr.indices(6).shuffle())
    first = list(sampler)
    sampler.set_epoch(1)
    sampler.seek(4)
    rest = list(sampler)
    assert sampler.collect([rest]) == (sorted(rest), sorted(rest))
    assert sampler.collect([first], epoch=0) == (sorted(first), sorted(first))


@pytest.mark.parametrize(
    ("results", "message"),
    [([[0, 2]], "there are 2 ranks"), ([[0, 2], [1]], r"results\[1\] has 1 .* dealt 2")],
)
def test_collect_refuses_results_that_do_not_match(results, message):
    with pytest.raises(ValueError, match=message):
        job(cr.indices(3), 2)[0].collect(results)
