import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from croupier._kernels import _legacy
from croupier.compat import mxnet as mx
from tests.compat import vectors

FILTERS = {"x": lambda x: x, "x % 3 == 0": lambda x: x % 3 == 0, "x > 100": lambda x: x > 100}


@pytest.fixture(autouse=True)
def _unset_seed():
    yield
    mx.seed(None)


def make(case):
    name, args = case["class"].removesuffix("(draft)"), dict(case["args"])
    if name == "list":
        return args["items"]
    if "sampler" in args:
        args["sampler"] = make(args["sampler"])
    if "fn" in args:
        args["fn"] = FILTERS[args["fn"]]
    mx.seed(case.get("global_seed"))
    return getattr(mx.io if name.startswith("io.") else mx, name.removeprefix("io."))(**args)


def corrected(case):
    name, args = case["class"], case["args"]
    if name == "IntervalSampler" and args["interval"]:
        return {"epochs": case["epochs"], "len": len(case["epochs"][0])}
    if name in ("IntervalSampler", "BatchSampler"):
        return vectors.fails("ValueError", "init" if args.get("batch_size") == 0 else "iter")
    if "start" in args:
        return {"epochs": [[[3, 4], [5, 6], [7]]], "len": 3}
    return {"epochs": [[]], "len": 0}


def test_the_recorded_cases(shared):
    vectors.check(shared, "mxnet", make, corrected)


@given(st.integers(0, 30), st.integers(1, 9), st.sampled_from(["keep", "discard", "rollover"]))
def test_the_last_batch_is_kept_discarded_or_carried(length, batch_size, rule):
    sampler = mx.io.SequentialSampler(length, 5, batch_size=batch_size, last_batch=rule)
    seen = []
    for _ in range(batch_size):
        promised, batches = len(sampler), list(iter(sampler))
        assert len(batches) == promised
        assert all(len(batch) == batch_size for batch in batches[: length // batch_size])
        seen += [index for batch in batches for index in batch]
    kept = length - length % batch_size if rule == "discard" else length
    assert seen == list(range(5, 5 + kept)) * batch_size


@given(st.integers(1, 30), st.integers(1, 30), st.booleans())
def test_intervals(length, interval, rollover):
    interval = min(interval, length)
    sampler = mx.IntervalSampler(length, interval, rollover)
    chosen = [index for index in range(length) if rollover or index % interval == 0]
    assert list(sampler) == sorted(chosen, key=lambda index: index % interval)
    assert len(sampler) == len(chosen)


def test_gluon_shuffles_with_the_global_stream_of_numpy():
    np.random.seed(3)
    mx.seed(4)
    sampler, stream = mx.RandomSampler(20), np.random.RandomState(3)
    assert [list(sampler) for _ in range(2)] == [stream.permutation(20).tolist() for _ in range(2)]


@pytest.mark.parametrize(
    ("global_seed", "own", "expected"),
    [(None, None, 0), (2, None, 254), (None, 0, 2333), (2, 5, 2592), (2**31, None, 2**31)],
)
def test_the_two_seeds_combine(global_seed, own, expected):
    mx.seed(global_seed)
    sampler = mx.io.RandomSampler(50, batch_size=50, seed=own)
    mx.seed(99)
    engine, order = _legacy.mt19937(expected), np.arange(50)
    for _ in range(2):
        order = _legacy.shuffled(engine, order)
        assert list(copy.deepcopy(sampler)) == list(sampler) == [order.tolist()]
