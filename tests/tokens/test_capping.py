from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import croupier as cr


def model(weights, caps, draws):
    """Caps whoever is over, and shares out again."""
    exact = {}
    while free := [at for at, weight in enumerate(weights) if weight and at not in exact]:
        unit = Fraction(draws - sum(exact.values()), sum(weights[at] for at in free))
        over = {at: caps[at] for at in free if unit * weights[at] > caps[at]}
        exact |= over or {at: unit * weights[at] for at in free}
    counts = [int(exact.get(at, 0)) for at in range(len(weights))]
    for at in sorted(exact, key=lambda at: (-(exact[at] % 1), at))[: draws - sum(counts)]:
        counts[at] += 1
    return counts


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 30), st.integers(0, 40)), max_size=7),
    st.sampled_from([1, 10**14]),
    st.data(),
)
def test_it_agrees_with_the_model(sources, scale, data):
    assume(sources)
    weights, sizes, tenths = zip(*sources, strict=True)
    sizes = [size * scale for size in sizes]
    caps = [size * each // 10 for size, each in zip(sizes, tenths, strict=True)]
    room = sum(cap for cap, weight in zip(caps, weights, strict=True) if weight)
    draws, passes = data.draw(st.integers(0, room)), np.array(tenths) / 10
    counts = cr.cap_weights(weights, sizes, draws=draws, passes=passes)
    assert counts.tolist() == model(weights, caps, draws)
    assert counts.sum() == draws
    assert (counts <= caps).all()
    in_tenths = cr.cap_weights(np.array(weights) / 10, sizes, draws=draws, passes=passes)
    assert in_tenths.tolist() == counts.tolist()
    with pytest.raises(ValueError, match=f"allows only {room:,}"):
        cr.cap_weights(weights, sizes, draws=room + 1, passes=passes)


@pytest.mark.parametrize(
    ("weights", "sizes", "draws", "passes", "expected"),
    [
        ([1, 1, 1], [9, 9, 9], 5, 1, [2, 2, 1]),
        ([1, 1, 1], [1, 4, 99], 12, 1, [1, 4, 7]),  # the second is over only once the first is cut
        ([1, 1], [100, 100], 58, 0.29, [29, 29]),
        ([1e-300, 1e300], [9, 5], 8, 1, [3, 5]),
        ([], [], 0, 1, []),
    ],
)
def test_cases(weights, sizes, draws, passes, expected):
    assert cr.cap_weights(weights, sizes, draws=draws, passes=passes).tolist() == expected


def test_a_mix_makes_exactly_these_draws():
    sources = cr.parts([900, 50, 7])
    counts = cr.cap_weights([1, 1, 1], sources, draws=500, passes=[1, 2, 3])
    drawn = cr.mix([each.shuffle() for each in sources], counts, size=500).to_numpy()
    assert np.bincount(np.searchsorted([900, 950], drawn, "right")).tolist() == [379, 100, 21]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [1]}, "weights has 1 entries, but sizes has 2"),
        ({"weights": [1, np.nan]}, r"weights\[1\] is nan"),
        ({"weights": [0, 0]}, "allows only 0"),
        ({"sizes": [5, -1]}, r"sizes\[1\] is -1"),
        ({"draws": 2.0}, "draws must be an int"),
        ({"passes": -1}, "passes must be from 0"),
        ({"passes": [1, 1, 1]}, "passes has 3 entries"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cr.cap_weights(**{"weights": [1, 1], "sizes": [5, 5], "draws": 2, "passes": 1} | change)
