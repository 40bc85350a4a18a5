import itertools
import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import croupier as cr
from croupier import _kernels
from croupier._base import exact


def fits(counts, weights):
    expected = np.divide(weights, np.sum(weights)) * np.sum(counts)
    return 1e-4 < stats.chisquare(counts, expected).pvalue < 1 - 1e-4


@pytest.mark.parametrize("scale", [1, 1e-320, 1e306])
def test_weighted_draws_follow_the_weights_at_any_scale(scale):
    weights = np.array([0, 1, 2, 30, 0, 4, 60, 7, 0]) * scale
    counts = np.bincount(cr.weighted(weights, size=300_000).to_numpy(), minlength=9)
    assert not counts[weights == 0].any()
    assert fits(counts[weights > 0], [1, 2, 30, 4, 60, 7])


def test_weighted_draws_are_independent_within_and_across_epochs():
    order, weights = cr.weighted([1, 2, 5], size=100_000), np.outer([1, 2, 5], [1, 2, 5]).ravel()
    first, second = order.to_numpy(0), order.to_numpy(1)
    assert fits(np.bincount(first[::2] * 3 + first[1::2]), weights)
    assert fits(np.bincount(first * 3 + second), weights)


def test_weighted_follows_the_counts_of_lvis(table):
    weights = table("lvis_v1_train_category_image_counts").image_count.to_numpy()
    assert fits(np.bincount(cr.weighted(weights, size=4_000_000).to_numpy()), weights)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30).filter(any))
def test_an_alias_table_never_gives_a_weight_of_zero(weights):
    assert all(weights[index] for index in cr.weighted(weights, size=500).to_numpy())


def test_more_weights_than_a_float32_can_count():
    weights = np.zeros(2**24 + 1, np.uint8)
    weights[-1] = 1
    assert set(cr.weighted(weights, size=1000).to_numpy().tolist()) == {2**24}


def test_a_weight_of_one_in_a_billion_keeps_its_share():
    heavy, light = exact.shares(np.array([1e9, 1.0])).tolist()
    assert light / heavy == pytest.approx(1e-9, rel=1e-9)
    assert exact.shares(np.array([1e300, 1e-300, 0])).tolist()[1:] == [1, 0]
    weights = np.concatenate([[1e9], np.ones(10**6)])
    rare = np.count_nonzero(cr.weighted(weights, size=2_000_000).to_numpy())
    assert 1e-4 < stats.binom.cdf(rare, 2_000_000, 1 / 1001) < 1 - 1e-4


def test_without_replacement_each_next_draw_follows_the_weights_left():
    weights = {0: 1, 2: 2, 3: 5}
    order = cr.weighted([1, 0, 2, 5], size=2, replacement=False)
    seen = Counter(tuple(order.to_numpy(epoch).tolist()) for epoch in range(5000))
    pairs = list(itertools.permutations(weights, 2))
    assert set(seen) == set(pairs)
    assert fits(
        [seen[pair] for pair in pairs],
        [weights[a] * weights[b] / (8 - weights[a]) for a, b in pairs],
    )


def test_the_race_is_run_over_exponential_distances():
    assert stats.kstest(_kernels.exponentials(1, 200_000), "expon").pvalue > 1e-4


def test_balanced_evens_out_and_repeats_evenly():
    labels = ["X"] * 10 + ["Y"] * 90
    counts = np.bincount(cr.balanced(labels).to_numpy(), minlength=100)
    assert counts[:10].tolist() == [5] * 10
    assert Counter(counts[10:].tolist()) == {1: 50, 0: 40}


@pytest.mark.parametrize("power", [0, 0.5, 1, -1])
def test_balanced_on_places_lt(table, power):
    labels = table("places_lt_train_labels").label.to_numpy()
    order = cr.balanced(labels, power=power)
    items = np.concatenate([order.to_numpy(0), order.to_numpy(1)])
    shares = np.bincount(labels).astype(float) ** power
    assert (
        abs(np.bincount(labels[items], minlength=365) - len(items) * shares / shares.sum()).max()
        < 3
    )
    shown = np.bincount(items, minlength=len(labels))
    assert max(np.ptp(shown[labels == label]) for label in range(365)) <= 1


def test_balanced_reshuffles_a_class_at_each_pass():
    passes = cr.balanced([0] * 20, size=60).to_numpy().reshape(3, 20).tolist()
    assert [sorted(each) for each in passes] == [list(range(20))] * 3
    assert len(set(map(tuple, passes))) == 3


def test_very_many_classes():
    labels = np.random.RandomState(0).permutation(400_000) // 2 * 7 - 1000
    assert len(set(labels[cr.balanced(labels, size=200_000).to_numpy()].tolist())) == 200_000


@given(st.lists(st.floats(0, 4), max_size=30), st.integers(0, 5))
def test_repeated_rounds_each_factor_and_keeps_the_total(factors, epoch):
    items = cr.repeated(factors).to_numpy(epoch)
    assert abs(len(items) - math.fsum(factors)) <= 0.5 + 1e-9
    for count, factor in zip(np.bincount(items, minlength=len(factors)), factors, strict=True):
        assert count in (math.floor(factor), math.ceil(factor))


def test_repeated_rounds_afresh_and_fairly():
    order = cr.repeated([0.1, 1.3, 2.6])
    epochs = np.array([order.to_numpy(epoch) for epoch in range(3000)])
    assert fits(np.bincount(epochs.ravel()) - [0, 3000, 6000], [1, 3, 6])
    assert abs(np.mean(epochs[:, 0] == 2) - 2.6 / 4) < 0.04


@pytest.mark.parametrize("container", [list, pa.array, lambda rows: (set(row) for row in rows)])
def test_unlabelled_samples_do_not_shift_the_repeat_factors(container):
    factors = cr.repeat_factors(container([["a", "a"], [], ["a"], ["b"]]), 1)
    assert factors.tolist() == [math.sqrt(2), 1, math.sqrt(2), 2]


def test_repeat_factors_on_taco(table):
    found = table("taco_annotations").groupby("image_id").category_id.apply(set)
    categories = [found.get(image, set()) for image in range(1500)]
    images = Counter(category for each in categories for category in each)
    expected = [max([1, *((0.05 * 1500 / images[c]) ** 0.7 for c in each)]) for each in categories]
    assert cr.repeat_factors(categories, 0.05, power=0.7) == pytest.approx(expected)
    assert cr.repeat_factors(categories, 0.0001).max() == 1
