"""mix(..., replacement=False)"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from croupier._base.mixer import Mixture

sources = st.lists(st.tuples(st.integers(1, 60), st.integers(1, 9)), min_size=1, max_size=9)


def once(sizes, weights, **options):
    return cr.mix(cr.parts(sizes), weights, replacement=False, **options)


def sources_of(plan, sizes, epoch=0):
    return np.searchsorted(np.cumsum(sizes), plan.to_numpy(epoch), side="right")


def test_a_source_that_has_run_out_is_not_repeated():
    drawn = sources_of(once([6, 6], [3, 1]), [6, 6])
    assert np.bincount(drawn[:8]).tolist() == [6, 2]
    assert drawn[8:].tolist() == [1] * 4


@given(sources, st.integers(0, 3))
def test_an_epoch_holds_that_epoch_of_each_source_in_its_sequence(pairs, epoch):
    sizes, weights = zip(*pairs, strict=True)
    parts = [part.shuffle() for part in cr.parts(sizes)]
    plan = cr.mix(parts, weights, replacement=False)
    items, drawn = plan.to_numpy(epoch), sources_of(plan, sizes, epoch)
    for source, part in enumerate(parts):
        assert items[drawn == source].tolist() == part.to_numpy(epoch).tolist()
    assert plan._plan.facts.same_samples
    assert not isinstance(plan._plan, Mixture)
    for dealt in [range(len(plan) // 2), range(len(plan)), np.arange(len(plan))[::-3].copy()]:
        counts = np.bincount(drawn[dealt], minlength=len(sizes))
        assert (
            plan._plan.draws(epoch, dealt).tolist() == (np.multiply(sizes, epoch) + counts).tolist()
        )


@pytest.mark.parametrize("count", [3, 20, 2000])
def test_the_sources_that_are_left_keep_their_ratio(count):
    random = np.random.RandomState(count)
    sizes, weights = random.randint(10**11, 10**12, count), random.rand(count) + 0.01
    plan, ends = once(sizes, weights), np.sort(sizes / weights)
    for time in [ends[0] / 2, *(ends[:-1] + np.diff(ends) / 2)[:: count // 20 + 1]]:
        ideal = np.minimum(weights * time, sizes)
        assert np.abs(plan._plan.draws(0, range(round(ideal.sum()))) - ideal).max() < 6


def test_it_is_lazy_at_any_size_and_any_weights():
    sizes = [10**15, 3, 2**61]
    plan = once(sizes, [1e-30, 5, 1])
    assert plan.take([len(plan) - 1, len(plan) - 10**14]).tolist() == [10**15 - 1, 9 * 10**14]
    assert plan._plan.draws(1, range(len(plan))).tolist() == [2 * size for size in sizes]
    assert plan._plan.draws(10, range(0)).tolist() == pytest.approx([10 * size for size in sizes])


def test_no_rank_is_skewed_after_a_source_has_run_out():
    sizes = [100, 20_000, 20_000]
    drawn = sources_of(once(sizes, [1, 1, 1]), sizes)[300:-4]
    assert all(abs(drawn[rank::4].mean() - 1.5) < 0.03 for rank in range(4))


def test_the_seed_and_the_epoch_change_the_turns():
    turns = [once([50, 50], [2, 1], seed=seed).to_numpy(e) for seed in (0, 1) for e in (0, 1)]
    assert len(set(map(bytes, turns))) == 4


def test_a_source_without_weight_is_left_out():
    assert sorted(once([2, 3, 0, 1], [1, 0, 0, 4]).to_numpy()) == [0, 1, 5]
    assert once([], None).to_numpy().size == once([0, 0], None).to_numpy().size == 0


def test_shares_may_be_of_lengths():
    plan = once([90, 90], [1, 1], lengths=[1] * 90 + [2] * 90)
    assert abs(sources_of(plan, [90, 90])[:120].sum() - 40) <= 1


def test_its_mean_length_goes_by_the_sizes_and_not_the_weights():
    assert once([3, 1], [1, 9])._plan.mean(np.array([1, 1, 1, 5])) == 2


def test_it_has_the_same_samples_only_if_its_sources_do():
    assert not cr.mix([cr.weighted([1, 2])], replacement=False)._plan.facts.same_samples


@pytest.mark.parametrize("option", [{"size": 4}, {"phases": {1: [1, 2]}}])
def test_it_excludes_size_and_phases(option):
    with pytest.raises(ValueError, match=f"replacement=False excludes {next(iter(option))}"):
        once([2, 2], [1, 1], **option)
