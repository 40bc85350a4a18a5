"""No rank's step holds fewer than `min_size` samples."""

from itertools import accumulate, pairwise, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from tests.plans import flat, job


def check(samplers, min_size, samples):
    """Returns how many repeats there are."""
    passes = [[(step, sampler.state_dict()) for step in sampler] for sampler in samplers]
    results = [flat([step for step, _ in own]) for own in passes]
    assert len({len(own) for own in passes}) == 1
    assert all(len(flat(step)) >= min_size for own in passes for step, _ in own)
    real = [own[: len(own) - each.padding] for own, each in zip(results, samplers, strict=True)]
    assert sorted(flat(real)) == samplers[0].collect(results)[1] == list(range(samples))
    for sampler, own in zip(samplers, passes, strict=True):
        for done, (_, state) in enumerate(own[:-1], 1):
            sampler.load_state_dict(state)
            assert list(sampler) == [step for step, _ in own[done:]]
    return len(flat(results)) - samples


def test_the_last_two_steps_share_and_repeats_come_only_where_that_cannot_do():
    for size, ranks, batch_size, min_size in product(range(1, 26), (1, 2, 3), (2, 3, 5), (2, 3)):
        if min_size <= batch_size:
            samplers = job(cr.indices(size), ranks, batch_size=batch_size, min_size=min_size)
            last_steps = min(len(samplers[0]), 2)
            held = size - (len(samplers[0]) - last_steps) * ranks * batch_size
            assert check(samplers, min_size, size) == max(last_steps * ranks * min_size - held, 0)


def test_seventeen_samples_leave_no_step_of_one():
    assert list(map(len, cr.Sampler(cr.indices(17), batch_size=16, min_size=2))) == [15, 2]


@given(
    st.lists(st.integers(2, 7), min_size=1, max_size=9),
    st.integers(1, 5),
    st.none() | st.integers(1, 3),
)
def test_batches_are_split_into_no_smaller_parts(sizes, ranks, batch_size):
    rows = [list(range(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]
    plan = cr.batches_from(lambda epoch: rows, name="listed")
    check(job(plan, ranks, batch_size=batch_size, min_size=2), 2, sum(sizes))


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_a_short_last_batch_is_filled_with_repeats(ranks):
    assert check(job(cr.indices(17).batch(4), ranks, min_size=2), 2, 17) > 0


def test_batches_that_are_large_enough_need_no_repeats():
    assert check(job(cr.indices(24).batch(4), 2, batch_size=2, min_size=2), 2, 24) == 0


def test_under_a_split_it_holds_for_every_micro_batch():
    samplers = job(cr.indices(9).batch(8), 2, split=cr.Split(micro_batches=2), min_size=2)
    assert {len(part) for sampler in samplers for step in sampler for part in step} == {2}


def test_a_short_batch_that_repeats_cannot_fill_fails_at_the_start_on_every_rank():
    rows = [[0, 1]] * 999 + [[2], [3, 4], [5, 6], [7, 8]]
    for sampler in job(cr.batches_from(lambda epoch: rows, name="listed"), 2, min_size=2):
        with pytest.raises(ValueError, match="a batch of 1, which repeats cannot fill"):
            next(iter(sampler))


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "batch_size of at least"), ({"batch_size": 4, "remainder": "uneven"}, "'spread'")],
)
def test_what_cannot_hold_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        cr.Sampler(cr.indices(9), min_size=2, **options)


def test_a_batch_that_is_too_small_stops_every_rank_at_the_same_step():
    counts = []
    for sampler in job(cr.indices(41).batch(4).cycle(20), 2, min_size=2):
        with pytest.raises(ValueError, match="min_size is 2"):
            (steps := []).extend(sampler)
        counts.append(len(steps))
    assert counts[0] == counts[1]
