import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import croupier as cr

EDGES = sorted({2**bits + offset for bits in range(21) for offset in (-1, 0, 1)})


@pytest.mark.parametrize("size", EDGES)
def test_it_is_a_permutation_on_both_sides_of_each_power_of_two(size):
    assert np.array_equal(np.sort(cr.indices(size).shuffle().to_numpy()), np.arange(size))


@pytest.mark.parametrize("bits", range(21, 63))
def test_huge_sizes_stay_distinct_and_fill_their_range(bits):
    for size in {2**bits - 1, 2**bits, min(2**bits + 1, 2**62)}:
        values = cr.indices(size).shuffle().take(np.arange(size - 2000, size))
        assert len(set(values.tolist())) == 2000
        assert 0 <= values.min() < size * 0.01
        assert size * 0.99 < values.max() < size


def test_it_passes_the_statistical_battery(shared):
    battery = runpy.run_path(str(shared / "checks" / "shuffle_quality.py"))
    failed, total = battery["failures"](battery["with_croupier"])
    assert total > 40
    assert not failed


@pytest.mark.parametrize("size", [256, 257, 300, 512])
def test_neighbours_are_unrelated_where_the_network_is_smallest(size):
    order = cr.indices(size).shuffle()
    epochs = np.array([order.to_numpy(epoch) for epoch in range(4000)])
    for gap in (1, 16):
        steps = (epochs[:, gap::32] - epochs[:, :-gap:32]) % size
        assert stats.chisquare(np.bincount(steps.ravel())[1:]).pvalue > 1e-4


def test_seeds_epochs_and_inputs_are_all_unrelated():
    first, second = cr.parts([1000, 1000])
    runs = [
        first.shuffle(0).to_numpy(1),
        first.shuffle(1).to_numpy(0),
        first.shuffle((0, 1)).to_numpy(0),
        first.shuffle(0).to_numpy(0),
        second.shuffle(0).to_numpy(0) - 1000,
    ]
    agreements = (np.array(runs)[:, None] == np.array(runs)).sum(axis=2)
    assert agreements[~np.eye(5, dtype=bool)].max() < 8


def windows_of(owners, sizes, window):
    """Splits the blocks that an epoch reads into its windows, and checks that each is whole."""
    found, start = [], 0
    while start < len(owners):
        stop, blocks = start, set()
        while stop < len(owners) and len(blocks | {owners[stop]}) <= window:
            blocks.add(owners[stop])
            stop += 1
        assert stop - start == sum(sizes[block] for block in blocks)
        found.append(frozenset(blocks))
        start = stop
    return found


@given(st.lists(st.integers(0, 30), max_size=20), st.integers(1, 5), st.integers(0, 3))
def test_unequal_blocks_are_read_a_window_at_a_time(sizes, window, epoch):
    items = cr.indices(sum(sizes)).shuffle(blocks=sizes, window=window).to_numpy(epoch)
    assert sorted(items) == list(range(sum(sizes)))
    windows_of(np.repeat(range(len(sizes)), sizes)[items].tolist(), sizes, window)


@given(st.integers(0, 300), st.integers(1, 40), st.integers(1, 5), st.integers(0, 3))
def test_equal_blocks_are_read_a_window_at_a_time(size, block, window, epoch):
    items = cr.indices(size).shuffle(blocks=block, window=window).to_numpy(epoch)
    assert sorted(items) == list(range(size))
    windows_of((items // block).tolist(), np.bincount(items // block), window)


@pytest.mark.parametrize("blocks", [100, [100] * 200])
def test_each_epoch_has_other_neighbours_and_windows_are_mixed(blocks):
    order = cr.indices(20_000).shuffle(blocks=blocks, window=4)
    first, second = (
        windows_of((order.to_numpy(e) // 100).tolist(), [100] * 200, 4) for e in (0, 1)
    )
    assert not set(first) & set(second)
    assert 0.2 < np.mean(np.diff(order.to_numpy() // 100) == 0) < 0.3


def test_the_short_block_lands_anywhere():
    order = cr.indices(9).shuffle(blocks=2, window=1)
    places = [order.to_numpy(epoch).argmax() // 2 for epoch in range(1000)]
    assert stats.chisquare(np.bincount(places, minlength=5)).pvalue > 1e-4


def test_blocks_of_a_huge_order_need_no_table():
    order = cr.indices(2**62 - 1).shuffle(blocks=1000, window=2)
    assert len(set((order.take(np.arange(2**61, 2**61 + 500)) // 1000).tolist())) <= 4
