import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from benchmarks.measure import standard_lengths
from benchmarks.quality import first_fit_decreasing, has_trend_or_cycle, mates_kept
from tests.plans import (
    capacities,
    columns,
    flat,
    items_of,
    maybe,
    per_sample,
    quietly,
    simple,
    slacks,
)


def best_fit_decreasing(lengths, capacity):
    loads = []
    for length in sorted(lengths, reverse=True):
        fullest = max((load for load in loads if load + length <= capacity), default=None)
        if fullest is None:
            loads.append(length)
        else:
            loads[loads.index(fullest)] += length
    return sorted(loads)


@given(st.lists(st.integers(0, 30), max_size=80), st.integers(30, 70), st.sampled_from([1, 2**40]))
def test_the_packs_are_those_of_best_fit_decreasing(lengths, capacity, unit):
    lengths = np.array(lengths, np.int64) * unit
    packs = cr.pack(cr.indices(len(lengths)).shuffle(), lengths, capacity * unit).tolist()
    loads = sorted(lengths[each].sum() for each in packs)
    assert loads == best_fit_decreasing(lengths.tolist(), capacity * unit)


@given(simple, per_sample(12), st.integers(12, 30), maybe, maybe, st.integers(0, 2))
def test_every_item_comes_once_within_all_limits(order, lengths, capacity, most, window, epoch):
    packs = cr.pack(order, lengths, capacity, max_size=most, window=window).tolist(epoch)
    assert sorted(flat(packs)) == sorted(items_of(order, epoch))
    assert all(lengths[each].sum() <= capacity and len(each) <= (most or 999) for each in packs)


@given(per_sample(12), st.integers(1, 70))
@pytest.mark.filterwarnings("ignore:lengths")
def test_each_window_is_packed_by_itself_and_in_turn(lengths, window):
    packs = cr.pack(cr.indices(64), lengths, 10, window=window, oversize="skip").tolist()
    homes = [min(each) // window for each in packs]
    assert homes == sorted(homes) == [max(each) // window for each in packs]
    for home in set(homes):
        own = lengths[home * window : (home + 1) * window]
        assert homes.count(home) == len(best_fit_decreasing(own[own <= 10], 10))


def test_the_order_decides_who_fills_each_slot():
    assert cr.pack(cr.indices(6), [5] * 6, 10).tolist() == [[0, 1], [2, 3], [4, 5]]
    lengths = np.random.RandomState(0).randint(1, 60, 20_000)
    plan = cr.pack(cr.indices(20_000).shuffle(), lengths, 128)
    assert len(plan.tolist(1)) == len(plan)
    assert mates_kept(plan.tolist(), plan.tolist(1))[0] < 0.02


@pytest.mark.parametrize(
    ("name", "capacity", "most"), [("wikipedia", 512, 8_138_483), ("squad_1_1", 384, 40_631)]
)
def test_berts_histograms(table, name, capacity, most):
    histogram = table(f"bert_{name}_histogram")
    lengths = np.repeat(histogram.num_tokens.to_numpy(np.int16), histogram["count"])
    assert len(cr.pack(cr.indices(len(lengths)), lengths, capacity)) <= most


def test_long_contexts():
    lengths = np.random.RandomState(0).lognormal(10, 1.5, 100_000).clip(0, 2**21).astype(int)
    assert len(cr.pack(cr.indices(100_000), lengths, 2**21)) <= 1.001 * lengths.sum() / 2**21


@given(st.lists(st.integers(0, 50), max_size=20), st.integers(1, 20))
def test_pieces_cover_every_token_once(lengths, capacity):
    expected = [
        (index, start, min(start + capacity, length))
        for index, length in enumerate(lengths)
        for start in range(0, max(length, 1), capacity)
    ]
    assert list(zip(*cr.pieces(lengths, capacity), strict=True)) == expected


def test_no_token_is_thrown_away_unasked():
    with pytest.raises(ValueError, match=r"cr\.pieces"):
        cr.pack(cr.indices(2), [7, 3], 5)
    _, start, stop = cr.pieces([7, 3], 5)
    assert (stop - start).tolist() == [5, 2, 3]
    assert sorted(cr.pack(cr.indices(3), stop - start, 5).tolist()) == [[0], [2, 1]]


def shuffled(lengths, capacity, **options):
    return cr.pack(cr.indices(len(lengths)).shuffle(), lengths, capacity, **options)


limited = st.tuples(per_sample(12), st.integers(8, 30)) | st.tuples(columns, capacities)
oversizes = st.sampled_from(["skip", "alone"])


@given(simple, limited, st.just(0) | slacks, maybe, st.none() | st.integers(1, 20), oversizes)
def test_slack_adds_its_share_of_packs_within_all_limits(
    order, limited, slack, most, window, oversize
):
    (lengths, capacity), options = limited, {"max_size": most, "oversize": oversize}
    tight = quietly(cr.pack)(order, *limited, window=window, **options).tolist(1)
    packs = quietly(cr.pack)(order, *limited, window=window, slack=slack, **options).tolist(1)
    kept = [i for i in items_of(order, 1) if oversize == "alone" or np.all(lengths[i] <= capacity)]
    assert sorted(flat(packs)) == sorted(kept)
    assert len(packs) == min(math.ceil(len(tight) * (1 + Fraction(str(slack)))), len(kept))
    for each in packs:
        assert len(each) == 1 or np.all(lengths[each].sum(axis=0) <= capacity)
        assert 0 < len(each) <= (most or 999)


@given(limited, st.just(0) | slacks, st.integers(1, 70))
def test_slack_and_several_limits_keep_each_pack_in_its_window(limited, slack, window):
    plan = quietly(cr.pack)(cr.indices(64), *limited, slack=slack, window=window, oversize="skip")
    homes = [min(each) // window for each in plan.tolist()]
    assert homes == sorted(homes) == [max(each) // window for each in plan.tolist()]


def test_slack_counts_as_it_is_written():
    assert len(shuffled([5] * 200, 10, slack=0.07)) == 107


def test_with_slack_hardly_any_pack_comes_back():
    lengths = np.random.RandomState(0).lognormal(6.4, 0.8, 200).clip(1, 4096).astype(int)

    def recurring(plan):
        return len({*map(frozenset, plan.tolist())} & {*map(frozenset, plan.tolist(1))})

    assert recurring(shuffled(lengths, 4096)) > 30
    assert recurring(shuffled(lengths, 4096, slack=0.01)) <= 3


@pytest.mark.parametrize(("count", "most"), [(10**4, 0.03), (10**5, 0.005)])
def test_slack_gives_new_mates_of_all_lengths_and_no_trend(count, most):
    lengths = standard_lengths(count)
    plan = shuffled(lengths, 4096, slack=0.01)
    packs = plan.tolist()
    assert mates_kept(packs, plan.tolist(1))[0] <= most
    assert np.median([lengths[each].max() / np.median(lengths[each]) for each in packs]) > 2
    for measure in (np.max, np.min, np.sum):
        assert not has_trend_or_cycle(np.array([measure(lengths[each]) for each in packs]))


@pytest.mark.parametrize(("capacity", "most"), [(2048, 0.1), (8192, 0.02), (32_768, 0.06)])
def test_slack_on_openchat(table, capacity, most):
    plan = shuffled(table("openchat_v1_token_lengths").num_tokens, capacity, slack=0.01)
    assert mates_kept(plan.tolist(), plan.tolist(1))[0] <= most


def test_where_loose_packs_are_too_many_slack_still_buys_some_variety():
    lengths = np.random.RandomState(0).randint(1, 4096, 2000)
    tight, loose = (shuffled(lengths, 4096, slack=slack) for slack in (0, 0.01))
    assert {len(loose.tolist(epoch)) for epoch in range(3)} == {math.ceil(len(tight) * 1.01)}
    kept = [mates_kept(plan.tolist(), plan.tolist(1))[0] for plan in (tight, loose)]
    assert kept[1] < 0.75 * kept[0]


def test_packs_with_slack_follow_the_order():
    lengths = np.random.RandomState(0).randint(1, 30, 20_000)
    packs = cr.pack(cr.indices(20_000), lengths, 100, slack=0.01).tolist()
    assert np.corrcoef([np.median(each) for each in packs], range(len(packs)))[0, 1] > 0.99


def test_keep_order_keeps_a_curriculum():
    plan = cr.pack(cr.indices(6), [6, 5, 4, 3, 7, 2], 10, keep_order=True)
    assert plan.tolist() == [[0], [1, 2], [3, 4], [5]]


@given(simple, limited, maybe, oversizes)
def test_keep_order_closes_a_pack_when_the_next_does_not_fit(order, limited, most, oversize):
    (lengths, capacity), expected = limited, []

    def fits(pack):
        return np.all(lengths[pack].sum(axis=0) <= capacity) and len(pack) <= (most or 999)

    for item in items_of(order, 1):
        if expected and fits([*expected[-1], item]):
            expected[-1].append(item)
        elif fits([item]) or oversize == "alone":
            expected.append([item])
    plan = quietly(cr.pack)(order, *limited, max_size=most, oversize=oversize, keep_order=True)
    assert (plan.length(1), plan.tolist(1)) == (len(expected), expected)


def test_graphs_of_many_nodes_go_with_those_of_many_edges():
    packs = shuffled([(2, 18), (2, 18), (8, 2), (8, 2)], [10, 20]).tolist()
    assert [sorted(sample // 2 for sample in each) for each in packs] == [[0, 1], [0, 1]]


@given(st.lists(st.tuples(*[st.integers(0, 20)] * 3), min_size=1, max_size=60))
def test_several_limits_take_no_more_packs_than_first_fit_decreasing(rows):
    rows, limits = np.array(sorted(rows)), [20, 31, 47]
    assert len(shuffled(rows, limits)) <= first_fit_decreasing(rows, limits)


@pytest.mark.parametrize("edges", [lambda n, u: n * (1 + 7 * u), lambda n, u: n * n * u * 0.27])
def test_limits_that_compete_are_both_filled(edges):
    random = np.random.RandomState(0)
    nodes = random.lognormal(3.2, 0.5, 5000).clip(2, 90).astype(int)
    rows, limits = (
        np.column_stack([nodes, edges(nodes, random.rand(5000))]).astype(int),
        [512, 2300],
    )
    bound = (rows.sum(axis=0) / limits).max()
    assert len(shuffled(rows, limits)) < 1.02 * bound < 0.95 * first_fit_decreasing(rows, limits)


def test_one_column_is_packed_as_plain_lengths_are():
    lengths = standard_lengths(500)
    assert shuffled(lengths[:, None], [4096]).tolist() == shuffled(lengths, 4096).tolist()


@pytest.mark.parametrize(
    ("lengths", "capacity", "options", "message"),
    [
        ([1], 5, {"keep_order": True, "slack": 0.1}, "slack is 0.1, but keep_order"),
        ([1], 5, {"keep_order": True, "window": 3}, "window is 3, but keep_order"),
        ([1], 5, {"slack": -0.1}, "slack must be from 0"),
        ([[1, 9]], [5, 5], {}, r"lengths\[0, 1\] is 9, above the capacity of 5"),
        ([[1, 1.5]], [5, 5], {}, r"lengths\[0, 1\] is 1.5"),
        ([[1, 1]], [5, 0], {}, r"capacity\[1\] must be at least 1"),
        ([[1, 1]], [5, 5, 5], {}, "a capacity for each column"),
        ([[1] * 9], [5] * 9, {}, "at most 8 limits"),
    ],
)
def test_what_cannot_be_packed_is_refused(lengths, capacity, options, message):
    with pytest.raises(ValueError, match=message):
        shuffled(lengths, capacity, **options)
