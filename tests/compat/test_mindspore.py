import copy
import json
import pickle
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from croupier.compat import mindspore as ms
from tests.compat import vectors


@pytest.fixture(autouse=True)
def _unset_seed():
    yield
    ms.set_seed(None)


def build(case):
    args = dict(case["args"])
    child = args.pop("child", None)
    sampler = getattr(ms, case["class"])(**args)
    sampler.add_child(child and build(child))
    return sampler


def make(case):
    ms.set_seed(case.get("global_seed"))
    return build(case)


def passes(bound, number=3):
    return [list(bound) for _ in range(number)]


def corrected(case):
    args = dict(case["args"])

    def alone(description, rows):
        return passes(make({**case, **description}).bind(rows))

    if child := args.pop("child", None):
        inner = alone(child, case["size"])
        outer = alone({"args": args}, len(inner[0]))
        epochs = [[rows[at] for at in own] for rows, own in zip(inner, outer, strict=True)]
    elif args.get("offset", -1) < -1:
        return vectors.fails("RuntimeError", "iter")
    elif "offset" in args:
        epochs = [[], []]
    elif case["class"] == "DistributedSampler":  # its seed wraps round, and is one past the other's
        wrapped = (case["global_seed"] + 1) % 2**32
        epochs = alone({"class": "RandomSampler", "args": {}, "global_seed": wrapped}, case["size"])
    elif args.get("num_samples") == 0:
        epochs = alone({"args": {**args, "num_samples": None}}, case["size"])
    else:
        epochs = case["epochs"]
    return {"epochs": epochs, "len": len(epochs[0])}


def test_the_recorded_cases(shared):
    vectors.check(
        shared, "mindspore", make, corrected, start=lambda made, case: made.bind(case["size"])
    )


@given(st.integers(1, 40), st.integers(1, 9), st.integers(-1, 9), st.booleans(), st.booleans())
def test_the_shards_hold_every_row(rows, shards, offset, shuffle, even_dist):
    offset = min(offset, shards)
    bound = [
        ms.DistributedSampler(shards, shard, shuffle, offset=offset, even_dist=even_dist).bind(rows)
        for shard in range(shards)
    ]
    for _ in range(2):
        shares = [list(iter(each)) for each in bound]
        assert list(map(len, shares)) == list(map(len, bound))
        seen = [row for share in shares for row in share]
        assert set(seen) == set(range(rows))
        assert len(seen) == (-(-rows // shards) * shards if even_dist and offset < 0 else rows)
        assert shuffle or shares[max(offset, 0) % shards][0] == 0


def test_an_own_seed_stands_in_for_the_global_one():
    own = ms.DistributedSampler(2, 1, seed=7)
    unseeded = ms.DistributedSampler(2, 1)
    ms.set_seed(7)
    expected = passes(ms.DistributedSampler(2, 1).bind(30))
    assert passes(own.bind(30)) == expected != passes(unseeded.bind(30))


def test_without_a_seed_no_two_epochs_are_alike():
    ms.set_seed(1)
    ms.set_seed(None)
    for sampler in (
        ms.RandomSampler(),
        ms.SubsetRandomSampler(range(50)),
        ms.WeightedRandomSampler([1] * 50),
    ):
        epochs = passes(sampler.bind(50), 2) + passes(sampler.bind(50), 2)
        assert len(set(map(tuple, epochs))) == 4


def test_only_a_pass_that_has_begun_counts_as_an_epoch():
    ms.set_seed(0)
    expected, bound = passes(ms.RandomSampler().bind(20)), ms.RandomSampler().bind(20)
    iter(bound)
    first = iter(bound)
    begun = list(islice(first, 5))
    assert list(copy.deepcopy(bound)) == list(bound) == expected[1]
    assert begun + list(first) == expected[0]
    assert list(pickle.loads(pickle.dumps(bound))) == expected[2]


PARENTS = [
    lambda: ms.DistributedSampler(3, 1, num_samples=3, seed=9, even_dist=False),
    lambda: ms.SequentialSampler(1, 4),
    lambda: ms.RandomSampler(True, 6),
    lambda: ms.SubsetSampler(np.array([2, 0])),
    lambda: ms.SubsetRandomSampler(count(), 5),
    lambda: ms.WeightedRandomSampler(np.array([0.1, 3, 1]), 2, False),
]


@pytest.mark.parametrize("parent", PARENTS)
def test_a_chain_survives_json(parent):
    ms.set_seed(4)
    sampler, child = parent(), ms.DistributedSampler(2, 0)
    child.add_child(ms.RandomSampler())
    sampler.add_child(child)
    description = sampler.to_json()
    assert description["sampler_name"] == type(sampler).__name__
    assert description["child_sampler"] == [sampler.get_child().to_json()]
    ms.set_seed(5)
    for restored in (ms.from_json(description), ms.from_json(json.dumps(description))):
        assert restored.to_json() == description
        assert passes(restored.bind(30)) == passes(sampler.bind(30))


def test_a_repr_shows_the_arguments_and_the_child_briefly():
    sampler = ms.SequentialSampler(2)
    sampler.add_child(ms.SubsetSampler(range(1000)))
    assert repr(sampler) == (
        "SequentialSampler(start_index=2, num_samples=None, "
        "child_sampler=SubsetSampler(indices=[0, 1, 2, 3, 4, 5, ...], num_samples=None))"
    )


def test_a_sampler_has_one_child_and_never_itself():
    parent, child = ms.RandomSampler(), ms.RandomSampler()
    parent.add_child(child)
    with pytest.raises(RuntimeError, match="has a child already"):
        parent.add_child(ms.RandomSampler())
    with pytest.raises(ValueError, match="child of itself"):
        child.add_child(parent)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: iter(ms.RandomSampler()), RuntimeError, "bind"),
        (lambda: ms.RandomSampler(shuffle="partial"), ValueError, "shuffle must be one of"),
        (lambda: ms.RandomSampler().add_child([0]), TypeError, "SubsetSampler"),
        (lambda: ms.SubsetSampler([True, False]), TypeError, r"indices\[0\]"),
        (lambda: ms.SubsetSampler([0, 3]).bind(3), RuntimeError, r"indices\[1\] is 3"),
        (lambda: ms.WeightedRandomSampler(["a"]), TypeError, "weights"),
        (lambda: ms.WeightedRandomSampler([1, np.nan]).bind(2), RuntimeError, r"weights\[1\]"),
        (lambda: ms.from_json({"sampler_name": "PKSampler"}), ValueError, "sampler_name"),
        (lambda: ms.set_seed(-1), ValueError, "seed must be at least 0"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
