"""`loss_scales` and `repeats`. The demo's test trains with them on real ranks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import croupier as cr
from tests.plans import DATASET, batched, flat, job, orders, per_sample, splits


def steps_of(sampler, values=None):
    """For each step, its batches with their factors and repeats."""
    nests = sampler.options.split and sampler.options.split.nests
    return [
        list(zip(step if nests else [flat(step)], sampler.loss_scales(values), marks, strict=True))
        for step in sampler.track(sampler)
        for marks in [sampler.repeats()]
    ]


unsplit = st.fixed_dictionaries(
    {"batch_size": st.none() | st.integers(1, 4), "remainder": st.sampled_from(["spread", "pad"])}
)
deals = st.tuples(orders | batched, unsplit) | st.tuples(batched, splits())


@given(deals, st.integers(1, 6), per_sample(9, least=1))
def test_the_ranks_mean_is_that_of_the_steps_real_samples(deal, world_size, lengths):
    plan, options = deal
    samplers, real = job(plan, world_size, **options), []
    passes = [steps_of(sampler, lengths) for sampler in samplers]
    for step in zip(*passes, strict=True):
        weight = 0
        for batch, scale, marks in (each for own in step for each in own):
            kept = [index for index, is_repeat in zip(batch, marks, strict=True) if not is_repeat]
            assert bool(scale) == bool(kept)
            assert options["remainder"] != "spread" or kept in ([], batch)
            weight += scale * lengths[kept].sum() / world_size
            real += kept
        assert weight == pytest.approx(1)
    results = [[index for step in own for batch, *_ in step for index in batch] for own in passes]
    assert sorted(real) == samplers[0].collect(results)[0]


def test_a_last_step_smaller_than_the_job():
    samplers = job(cr.indices(7).batch(4), 2, split=cr.Split(micro_batches=2))
    assert [steps_of(sampler)[-1] for sampler in samplers] == [
        [([4], 2 / 3, [False]), ([5], 2 / 3, [False])],
        [([6], 2 / 3, [False]), ([4], 0, [True])],
    ]
    assert [steps_of(sampler)[-1] for sampler in job(cr.indices(4), 3)] == [
        [([3], 3, [False])],
        [([0], 0, [True])],
        [([1], 0, [True])],
    ]


def test_a_step_whose_values_are_all_0_moves_nothing():
    assert steps_of(cr.Sampler(cr.indices(2), batch_size=2), [0, 0])[0][0][1] == 0


def test_a_loader_that_batches_by_itself_is_scaled_by_its_batch():
    sampler = cr.Sampler(cr.indices(9), rank=1, world_size=2)
    loader = sampler.track(DataLoader(range(DATASET), 3, sampler=sampler))
    assert [(sampler.loss_scales(), sampler.repeats(), sampler.total()) for _ in loader] == [
        ([2 / 6], [[False] * 3], 6),
        ([2 / 3], [[False, True]], 4),
    ]


def test_before_any_step_it_is_an_error():
    with pytest.raises(RuntimeError, match="within a loop over a Loader"):
        cr.Sampler(cr.indices(4)).loss_scales()
