"""Chains of changes and skips, against a model that replays the job item by item."""

import pickle
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import croupier as cr
from croupier.changes import stage
from tests.changes.recipes import KINDS, chains
from tests.plans import flat, job, splits


def law(test, share=1):
    checked = settings(max_examples=settings().max_examples // share)(given(data=st.data())(test))
    return pytest.mark.parametrize("kind", KINDS)(checked)


@law
def test_every_item_is_the_models(kind, data):
    plan, run = data.draw(chains(kind))
    expected = run.finish(2)
    for epoch in data.draw(st.permutations(range(len(expected))))[:6]:
        assert (plan.tolist(epoch), plan.length(epoch)) == (expected[epoch], len(expected[epoch]))
    if last := expected[-3]:
        positions = data.draw(st.lists(st.integers(0, len(last) - 1)))
        taken = plan.take(positions, epoch=len(expected) - 3)
        assert list(taken) == [last[position] for position in positions]


@partial(law, share=4)
def test_a_pickled_plan_is_the_same_though_its_stages_keep_forgetting(kind, data):
    plan, run = data.draw(chains(kind))
    expected = run.finish(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage, "_MOST_SAMPLES", 0)
        twin = pickle.loads(pickle.dumps(plan))
        for epoch in data.draw(st.permutations(range(len(expected))))[:6]:
            assert twin.tolist(epoch) == expected[epoch]
    assert (twin, repr(twin)) == (plan, repr(plan))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "mixes" in kind])
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_passes_are_the_models(kind, data):
    plan, run = data.draw(chains(kind))
    while not run.room:
        run.advance(1)
    run.advance(data.draw(st.integers(1, run.room)))
    sampler = cr.Sampler(plan)
    sampler.set_epoch(run.place[0])
    sampler.seek(run.place[1])
    passes = sampler.passes()
    assert passes == run.job.passes(passes.keys() | {*run.job.used, *run.job.recipe.sources})


@partial(law, share=4)
def test_a_changed_plan_is_dealt_and_reported_like_any_other(kind, data):
    plan, run = data.draw(chains(kind))
    epoch = data.draw(st.integers(0, run.place[0]))
    options = {"batch_size": data.draw(st.none() | st.integers(1, 3))}
    if plan._plan.facts.is_batched and data.draw(st.booleans()):
        options = {"split": cr.Split() if "token" in kind else data.draw(splits())["split"]}
    samplers = job(plan, data.draw(st.integers(1, 4)), **options)
    for sampler in samplers:
        sampler.set_epoch(epoch)
    results, expected = [flat(list(each)) for each in samplers], sorted(flat(plan.tolist(epoch)))
    assert samplers[0].collect(results) == (expected, expected)
    assert cr.report(samplers[0]).samples == len(expected)
