"""Where a sample comes, without reading the run."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import croupier as cr
from croupier import _kernels
from tests.changes.recipes import KINDS, chains
from tests.plans import PLANS, flat, items_of


def check(data, plan, epoch):
    items = items_of(plan, epoch)
    sample = data.draw(st.sampled_from([0, *flat(items)]))
    positions = range(len(items))[
        data.draw(st.integers(0, 3)) : data.draw(st.none() | st.integers(0, 9))
    ]
    found = sorted(plan._plan.find(sample, epoch, positions)) if positions else []
    assert found == [at for at in positions if sample in flat(items[at])]
    ranks = data.draw(st.integers(1, 3))
    sampler = cr.Sampler(
        plan, batch_size=data.draw(st.none() | st.just(2)), rank=0, world_size=ranks
    )
    deal = sampler.deal(epoch)
    turns = [(k, rank) for k in range(deal.steps) for rank in range(ranks)]
    expected = [turn for turn in turns for each in flat(deal.step(*turn)) if each == sample]
    assert list(deal.places_of(sample)) == expected


@pytest.mark.parametrize("kind", PLANS)
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data())
def test_in_any_plan(kind, data):
    check(data, data.draw(PLANS[kind]), data.draw(st.integers(0, 3)))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
def test_in_any_changed_plan(kind, data):
    plan, run = data.draw(chains(kind))
    check(data, plan, run.place[0] + data.draw(st.integers(0, 1)))


@given(st.integers(0, 2**64 - 1), st.integers(1, 600) | st.integers(1, 2**62), st.floats(0, 1))
def test_the_shuffle_is_inverted_at_any_size(key, size, share):
    position = min(int(size * share), size - 1)
    assert _kernels.position_of(key, size, _kernels.permute(key, size, [position])[0]) == position


def test_in_a_run_too_long_to_read():
    sources = [part.shuffle() for part in cr.parts([4 * 10**11, 10**11, 7])]
    plan = cr.mix(sources, [7, 3, 1], size=10**12).batch(1024)
    plan = plan.then(cr.mix(sources, [1, 1, 1], size=10**12).batch(2048), at=10**8).skip(
        5, at=10**8 + 9
    )
    sampler = cr.Sampler(plan, split=cr.Split(), rank=0, world_size=8)
    sample = max(sampler.step(3 * 10**8, rank=5), key=lambda each: each < 5 * 10**11)
    places = list(sampler.deal(0).places_of(sample))
    assert (3 * 10**8, 5) in places
    assert all(sample in sampler.step(step, rank=rank) for step, rank in places)


def test_a_long_plan_that_cannot_be_inverted_is_refused():
    with pytest.raises(ValueError, match="too many to search"):
        list(cr.Sampler(cr.weighted([1, 2], size=10**9)).deal(0).places_of(0))
