from hashlib import blake2b

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from croupier._base import seeds

numbers = st.integers(-(2**70), 2**70) | st.integers(-9, 9) | st.floats(-1e300, 1e300)


def parts_of(keys, shares=(1,) * 10, **options):
    parts = np.full(len(keys), -1)
    for place, part in enumerate(cr.divide(keys, shares, **options)):
        assert (parts[part.to_numpy()] == -1).all()
        parts[part.to_numpy(epoch=3)] = place
    assert (parts >= 0).all()
    return parts.tolist()


@given(st.lists(numbers, max_size=8) | st.lists(st.text(), max_size=8))
def test_a_part_follows_from_the_key_alone(keys):
    assert parts_of(keys) == [parts_of([key])[0] for key in keys]


@given(st.text(), st.integers(0, 9))
def test_it_agrees_with_plain_python(text, seed):
    word = int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")
    x = (seeds.key(seed, "divide") + (word + 1) * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    assert parts_of([text], seed=seed) == [(x ^ x >> 31) * 10 >> 64]


def test_equal_keys_stay_together_in_any_container():
    keys = [3, -7, 0, 1, 100, 3]
    forms = [np.array(keys, dtype) for dtype in ["i1", ">i4", "f2", "f8", "g", "O"]]
    forms += [pd.Series(keys, dtype="category"), pa.array(keys), torch.tensor(keys)]
    forms += [[3.0, np.int8(-7), -0.0, True, np.uint64(100), np.float32(3)]]
    assert all(parts_of(form) == parts_of(keys) for form in forms)
    assert parts_of([2**63, 2**80]) == parts_of([2.0**63, 2.0**80])
    texts = ["b", "", "é", "a long one"]
    forms = [np.array(texts), pd.Series(texts), pa.array(texts), [*map(str.encode, texts)]]
    assert all(parts_of(form) == parts_of(texts) for form in forms)


@pytest.mark.parametrize("spell", [int, str, lambda n: n << 64, lambda n: n / 7])
def test_the_shares_are_met_and_seeds_are_unrelated(spell):
    keys = [spell(number) for number in range(20_000)]
    first, second = (np.array(parts_of(keys, [0.7, 0, 0.3, 0], seed=seed)) for seed in (0, 1))
    assert set(first) == {0, 2}
    assert np.mean(first == 2) == pytest.approx(0.3, abs=0.015)
    assert np.mean(first[second == 2] == 2) == pytest.approx(0.3, abs=0.025)


def test_a_first_part_that_grows_keeps_its_samples():
    small, large = (cr.divide(range(1000), [share, 1 - share])[0] for share in (0.1, 0.2))
    assert set(small.to_numpy()) < set(large.to_numpy())


def test_the_parts_are_frozen():
    assert parts_of(range(-3, 9)) == [5, 9, 5, 0, 6, 3, 9, 0, 0, 0, 8, 8]
    assert parts_of(["", "a", "é", "\ud800", "a" * 999], seed=(7, 3)) == [7, 8, 9, 5, 4]
    assert parts_of([0.5, -1e-9, 1e300, 2**64 - 2, 2**64, -(2**70)]) == [4, 8, 3, 9, 7, 6]
    assert parts_of(list("abcdefghijkl"), [0.5, 0.3, 0.2], seed=1) == [
        2,
        2,
        0,
        0,
        2,
        2,
        1,
        0,
        1,
        1,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("keys", "shares", "message"),
    [
        (["a", None], [1], r"keys\[1\] is None"),
        (["a", 1], [1], r"keys\[1\] is 1"),
        ([1, np.nan], [1], r"keys\[1\] is nan"),
        (np.array(["2020-01-01"], "M8[D]"), [1], "dates as strings"),
        (100, [1], "keys must be a list"),
        ([1], [], "a share above 0"),
        ([1], [0, 0], "a share above 0"),
        ([1], [1, -1], r"shares\[1\] is -1"),
    ],
)
def test_bad_input_is_refused(keys, shares, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cr.divide(keys, shares)
