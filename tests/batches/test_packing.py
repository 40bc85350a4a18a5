import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from benchmarks.quality import mates_kept
from tests.plans import flat, items_of, maybe, per_sample, simple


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
