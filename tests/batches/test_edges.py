from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr


def padded_total(lengths, edges):
    return int(np.asarray(edges)[np.searchsorted(edges, lengths)].sum())


def by_table(lengths, count):
    """The plain dynamic programme. Its ties go to the lower edges."""
    values, counts = np.unique(lengths, return_counts=True)
    below, best = [0, *np.cumsum(counts).tolist()], {0: (0, [])}
    for _ in range(min(count, len(values))):
        best = {
            end: min(
                (cost + (below[end] - below[start]) * edge, [*edges, edge])
                for start, (cost, edges) in best.items()
                if start < end
            )
            for end, edge in enumerate(values.tolist(), 1)
            if end > min(best)
        }
    return best[len(values)][1]


@given(
    st.lists(st.integers(0, 12) | st.floats(0, 12), min_size=1, max_size=20),
    st.integers(1, 6),
    st.integers(1, 3),
)
def test_no_edges_waste_less_and_no_equally_good_ones_are_lower(lengths, count, multiple):
    *others, top = sorted({-(-int(np.ceil(each)) // multiple) * multiple for each in lengths})
    choices = [[*some, top] for size in range(count) for some in combinations(others, size)]
    best = min(choices, key=lambda edges: (padded_total(lengths, edges), edges))
    edges = cr.bucket_edges(lengths, count, multiple=multiple)
    assert (edges.tolist(), edges.dtype) == (best, np.int64)


@pytest.mark.parametrize("count", [2, 7, 16, 31, 45, 59])
@pytest.mark.parametrize(
    "lengths",
    [np.arange(60), np.arange(60) ** 2 << 40, np.random.RandomState(0).geometric(0.03, 500)],
    ids=["all ties", "huge", "skewed"],
)
def test_many_edges_agree_with_the_plain_programme(lengths, count):
    assert cr.bucket_edges(lengths, count).tolist() == by_table(lengths, count)


def test_as_many_edges_as_lengths_need_no_table():
    edges = cr.bucket_edges(np.arange(1, 30_001), 20_000)
    assert edges.tolist() == [*range(1, 10_001), *range(10_002, 30_001, 2)]


def test_the_edges_are_frozen():
    lengths = np.arange(5000) ** 3 % 4093 % np.arange(1, 5001)
    assert cr.bucket_edges(lengths, 6).tolist() == [300, 730, 1270, 1995, 3024, 4092]
    assert cr.bucket_edges(lengths, 4, multiple=128).tolist() == [512, 1280, 2560, 4096]


def test_no_lengths_need_no_edges():
    assert cr.bucket_edges([], 3).tolist() == []


@pytest.mark.parametrize(
    ("lengths", "count", "multiple", "message"),
    [
        ([1, -2], 1, 1, r"lengths\[1\] is -2"),
        ([1, np.nan], 1, 1, r"lengths\[1\] is nan"),
        ([1], 0, 1, "count must be at least 1"),
        ([1], 1, 0, "multiple must be at least 1"),
        ([1], 1, 0.5, "multiple must be an int"),
        ([1, 1e300], 1, 1, "larger unit"),
        ([1, 2], 1, 2**60, "larger unit"),
    ],
)
def test_bad_input_is_refused(lengths, count, multiple, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cr.bucket_edges(lengths, count, multiple=multiple)
