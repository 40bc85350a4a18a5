"""The kernels against a second implementation in plain Python, and against any input at all."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from croupier import _kernels

keys = st.integers(0, 2**64 - 1)


def hash64(key, counter):
    x = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def mix32(x):
    x = (x ^ x >> 16) * 0x7FEB352D % 2**32
    x = (x ^ x >> 15) * 0x846CA68B % 2**32
    return x ^ x >> 16


def permuted(key, size, value):
    if size <= 256:
        table = list(range(size))
        for i in range(1, size):
            other = hash64(key, i) * (i + 1) >> 64
            table[i], table[other] = table[other], table[i]
        return table[value]
    columns = 2 ** ((size - 1).bit_length() // 2)
    rows, (row, column) = -(-size // columns), divmod(value, columns)
    for turn in range(0, 8, 2):
        row = (row + (mix32(column ^ hash64(key, turn) >> 32) * rows >> 32)) % rows
        column = (column + mix32(row ^ hash64(key, turn + 1) >> 32)) % columns
    value = row * columns + column
    return value if value < size else permuted(key, size, value)


def test_the_hash_is_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert _kernels.hashes(1234567, range(3)).tolist() == published


@given(keys, st.integers(1, 600) | st.integers(1, 2**62), st.integers(1, 300))
def test_the_vectorised_shuffle_equals_the_plain_one(key, size, count):
    positions = [size * i // count for i in range(count)]
    expected = [permuted(key, size, position) for position in positions]
    assert _kernels.permute(key, size, positions).tolist() == expected


@pytest.mark.parametrize("key", range(8))
def test_a_mix_is_exact_at_its_very_last_draw(key):
    tree, last = _kernels.MixTree(np.array([1, 1], np.int64)), 2**63 - 1
    assert sorted(tree.count(key, last).tolist()) == [2**62 - 1, 2**62]
    assert tree.route(key, [last])[2].tolist() == [2**62 - 1]


small = st.integers(-1, 6)
numbers = small | small | st.sampled_from([2**31, 2**62, 2**63 - 1, -(2**63)])
ints = st.lists(numbers, max_size=4).map(lambda values: np.array(values, np.int64))
codes = st.lists(small, max_size=6).map(lambda values: np.array(values, np.int32))
FUZZED = {
    "permute": (_kernels.permute, keys, numbers, ints),
    "draw_cards": (_kernels.draw_cards, keys, ints, ints, ints),
    "deal_hands": (_kernels.deal_hands, keys, ints, numbers, ints, ints),
    "exponentials": (_kernels.exponentials, keys, small),
    "alias": (lambda w, *args: _kernels.AliasTable(w).draw(*args), ints, keys, ints),
    "route": (lambda w, *args: _kernels.MixTree(w).route(*args), ints, keys, ints),
    "count": (lambda w, *args: _kernels.MixTree(w).count(*args), ints, keys, numbers),
    "group": (_kernels.group, codes, small),
    "cut": (_kernels.cut, ints, ints),
    "gather": (_kernels.gather, ints, ints, ints, st.none() | codes),
    "count_mates": (_kernels.count_mates, ints, ints, ints, ints, small),
    "sum_rows": (_kernels.sum_rows, ints.map(np.float64), ints),
    "pack": (_kernels.pack, codes, ints, ints, ints, numbers, numbers),
}


@pytest.mark.parametrize("name", FUZZED)
@settings(max_examples=3 * settings().max_examples)
@given(data=st.data())
def test_any_input_is_refused_or_gives_one_result_and_stays_unchanged(name, data):
    """A stray read shows here as a result that varies; `make sanitize` makes it fatal."""
    kernel, *strategies = FUZZED[name]
    args = [data.draw(each) for each in strategies]
    before, results = repr(args), []
    for _ in range(2):
        with contextlib.suppress(ValueError):
            results.append(repr(kernel(*args)))
    assert results == [] or results[0] == results[1]
    assert repr(args) == before
