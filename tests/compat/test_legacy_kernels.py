"""The C++ streams, against a model that takes its words from NumPy's Mersenne Twister."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from croupier._kernels import _legacy

seeds = st.integers(-(2**40), 2**40)


def words(seed):
    stream = np.random.RandomState(seed % 2**32)
    while True:
        yield from stream.randint(2**32, size=1000, dtype=np.uint32).tolist()


def below(stream, bound):
    width = (2**32 - 1) // bound
    return next(word for word in stream if word < bound * width) // width


@given(seeds, st.integers(0, 1500))
@example(1, 65535)
@example(1, 65536)
def test_the_shuffle(seed, size):
    stream, targets = words(seed), [0]
    while (place := len(targets)) < size:
        if size > 65535 or (size - place) % 2:
            targets.append(below(stream, place + 1))
        else:
            targets += divmod(below(stream, (place + 1) * (place + 2)), place + 2)
    expected, values = list(range(size)), np.arange(size)
    for place, target in enumerate(targets[:size]):
        expected[place], expected[target] = expected[target], expected[place]
    assert _legacy.shuffled(_legacy.mt19937(seed), values).tolist() == expected
    assert values.tolist() == list(range(size))


@given(seeds, st.sampled_from([1, 2, 1000, 2**31 + 1, 2**32 - 1]), st.integers(0, 400))
def test_integers_and_uniforms_share_one_stream(seed, bound, count):
    engine, stream = _legacy.mt19937(seed), words(seed)
    integers = [below(stream, bound) for _ in range(count)]
    uniforms = [(next(stream) + (next(stream) << 32)) / 2**64 for _ in range(count)]
    assert _legacy.integers(engine, bound, count).tolist() == integers
    assert _legacy.uniforms(engine, count).tolist() == uniforms


@pytest.mark.parametrize(
    "call",
    [
        lambda engine: _legacy.shuffled(engine[:624], np.arange(3)),
        lambda engine: _legacy.shuffled(engine, np.arange(3, dtype=np.int32)),
        lambda engine: _legacy.shuffled(engine, None),
        lambda engine: _legacy.integers(engine, 0, 1),
        lambda engine: _legacy.integers(engine, 2**32, 1),
        lambda engine: _legacy.uniforms(engine, -1),
        lambda engine: _legacy.uniforms(None, 1),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises((TypeError, ValueError)):
        call(_legacy.mt19937(0))


def test_a_damaged_engine_is_read_within_its_bounds():
    engine = _legacy.mt19937(0)
    engine[-1] = 2**32 - 1
    assert _legacy.uniforms(engine, 1) == _legacy.uniforms(_legacy.mt19937(0), 1)


def test_only_the_drop_ins_load_it_and_two_of_them_need_no_framework():
    script = """
import sys, croupier
assert "croupier._kernels._legacy" not in sys.modules
from croupier.compat import mindspore, mxnet
assert len(list(mindspore.RandomSampler().bind(4))) == 4
assert len(list(mxnet.io.RandomSampler(4, batch_size=2))) == 2
assert not {"torch", "mindspore", "mxnet"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
