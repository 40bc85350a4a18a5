"""Bad input fails at construction, and says what, where and what to do."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import croupier as cr
from tests.plans import PUBLIC, items_of

THREE, NAN = cr.indices(3), float("nan")
PACKS = cr.pack(THREE, [1, 1, 1], 2)
NAMES = {"np": np, "pd": pd, "pa": pa, "THREE": THREE, "NAN": NAN, "PACKS": PACKS, **PUBLIC}

WRONG_KIND = {
    "subset(pd.Series([True, False], dtype=object))": "booleans",
    "indices(1e6)": r"size must be an int, got 1000000.0.*int\(\)",
    "indices(True)": "size must be an int",
    "indices('12')": "size must be an int",
    "subset([True, False])": "cr.where",
    "subset({1, 2})": "indices must be a list or an array",
    "subset(THREE)": "indices cannot be read",
    "subset(['1'])": r"indices\[0\] is '1'",
    "concat(THREE)": "orders must be a list",
    "concat([THREE, [1]])": r"orders\[1\] must be a croupier Order",
    "mix([PACKS])": r"orders\[0\] must be a croupier Order",
    "mix_batches([THREE])": r"plans\[0\] must be a croupier Batches",
    "THREE.shuffle(None)": "seed must be an int or a flat tuple",
    "THREE.shuffle((1, (2,)))": "seed must be an int or a flat tuple",
    "THREE.shuffle(blocks=2.0)": "blocks must be an int",
    "THREE[0]": r"order.take\(positions\)",
    "THREE[:2.0]": "stop must be an int",
    "THREE.sort_by([1, 2, 3], reverse='yes')": "reverse must be True or False",
    "order_from([1], name='x')": "make must be a function",
    "order_from(range, name=None)": "name must be a string",
    "repeat_factors(['cat', 'dog'], 1)": r"categories\[0\] is 'cat'",
    "repeat_factors([[1], ['a']], 1)": "all strings or all numbers",
    "batch_by_length(THREE, [1, 1, 1], '9')": "budget must be a number",
    "pack(THREE, [1, 1, 1], 2.5)": "capacity must be an int",
    "pack([0, 1], [1, 1], 2)": r"order must be a croupier Order.*cr.indices",
    "Sampler([0, 1])": "plan must be a croupier Plan",
    "Sampler(THREE, batch_size=2.0)": "batch_size must be an int",
    "Sampler(THREE).set_epoch(1.0)": "epoch must be an int",
}
WRONG_VALUE = {
    "indices(-1)": "size must be at least 0, got -1",
    "indices(2**62 + 1)": r"at most 2\*\*62",
    "indices(2**62).repeat_each(2)": r"at most 2\*\*62",
    "concat([indices(2**62), subset([1])])": r"at most 2\*\*62",
    "subset([0, -1])": r"indices\[1\] is -1",
    "subset([0, 1.5])": r"indices\[1\] is 1.5",
    "subset([0, 2**62 + 1])": r"indices\[1\]",
    "subset([0, 2**70])": r"indices\[1\]",
    "subset([[0, 1]])": r"shape is \(1, 2\)",
    "where([0, 2])": r"mask\[1\] is 2",
    "parts([3, -1])": r"sizes\[1\]",
    "THREE[indices(4)]": "position 3",
    "THREE.take([-1])": r"positions\[0\] is -1",
    "THREE.shuffle(())": "empty tuple",
    "THREE.shuffle(window=2)": "blocks is None",
    "THREE.shuffle(blocks=[1, 1])": "blocks sum to 2",
    "THREE.sort_by([1, 2])": "keys has 2 entries, but index 2",
    "THREE.sort_by([1, NAN, 2])": r"keys\[1\] is nan",
    "indices(0).cycle(1)": "empty order",
    "weighted([0, 0])": "no entry above 0",
    "weighted([1, NAN, -1])": r"weights\[1\] is nan",
    "weighted([1, float('inf')])": r"weights\[1\] is inf",
    "weighted([1, None])": r"weights\[1\] is None",
    "weighted(pa.array([1, None]))": r"weights\[1\]",
    "weighted(pd.Series([1, None], dtype='Int64'))": r"weights\[1\]",
    "weighted(np.ma.array([1, 2], mask=[0, 1]))": r"weights\[1\]",
    "weighted([1, 0, 1], replacement=False)": "only 2 weights",
    "balanced(['a', None])": r"labels\[1\] is None",
    "balanced([None, 'a'])": r"labels\[0\] is None",
    "balanced(['a', NAN])": r"labels\[1\] is nan",
    "balanced(pd.Series(['a', None], dtype='string'))": r"labels\[1\]",
    "balanced(pa.array(['a', None]).dictionary_encode())": r"labels\[1\]",
    "balanced(pa.chunked_array([['a', None]]).dictionary_encode())": r"labels\[1\]",
    "weighted(pa.chunked_array([[5, None, 7]]).dictionary_encode())": r"weights\[1\]",
    "balanced(pd.Categorical([1, None]))": r"labels\[1\]",
    "balanced([1], power=NAN)": "power must be from",
    "repeated([1, 1e12])": r"factors\[1\]",
    "repeat_factors([[1], [2, NAN]], 1)": r"categories\[1\]\[1\] is nan",
    "repeat_factors([[1]], 0)": "threshold must be above 0",
    "mix([THREE, THREE], [1])": "1 entries for 2 sources",
    "mix([THREE, THREE], [0, 0])": "all 0",
    "mix([THREE, indices(0)], [1, 1])": r"weights\[1\].*empty source",
    "mix([THREE], phases={1: [1]})": "phases needs size",
    "mix([THREE], size=1, phases={1: [-1]})": r"phases\[1\]\[0\] is -1",
    "mix([THREE], [1], lengths=[1, 1])": "lengths has 2 entries",
    "mix([THREE], lengths=[1, 1])": "lengths has 2 entries",
    "mix([indices(10**15)], [1], lengths=[1, 1])": "lengths has 2 entries",
    "mix([THREE], [1], lengths=[0, 0, 0])": r"orders\[0\] has a mean length of 0",
    "batch_by_length(THREE, [1, 1], 5)": "lengths has 2 entries, but index 2",
    "batch_by_length(THREE, [1, 1, 1], 0)": "budget must be above 0",
    "batch_by_length(THREE, [[1, 1, 1], [1, 1, 1]], [5, 5])": "np.column_stack",
    "batch_by_length(THREE, [[1, 1], [1, 9], [1, 1]], [5, 5])": r"lengths\[1, 1\] is 9",
    "batch_by_length(THREE, [1, 1, 1], 5, tolerance=-1)": "tolerance must be from 0",
    "batch_by_length(THREE, [1, 1, 1], 5, oversize='drop')": "oversize must be one of",
    "pack(THREE, [1, 1.5, 1], 5)": r"lengths\[1\] is 1.5",
    "pieces([2**40], 1)": "pieces",
    "batch_by_group(THREE, ['a', 'b'], 2)": "groups has 2 entries",
    "class_batches([0, 1], classes=3, per_class=1)": "only 2 classes",
    "balance(PACKS, [1, 1], group=2)": "costs has 2 entries",
    "balance(PACKS.cycle(2**40), [1, 1, 1], group=2)": r"2\*\*31 - 1",
    "batches_from(lambda epoch: [[0], []], name='x')": r"make\(0\)\[1\] is empty",
    "Sampler(THREE, remainder='keep')": "remainder must be one of 'spread'",
    "Sampler(THREE, batch_size=0)": "batch_size must be at least 1",
}


@pytest.mark.parametrize("call", [*WRONG_KIND, *WRONG_VALUE])
def test_the_error_names_the_cause(call):
    error = TypeError if call in WRONG_KIND else ValueError
    with pytest.raises(error, match={**WRONG_KIND, **WRONG_VALUE}[call]):
        eval(call, NAMES)


@pytest.mark.parametrize(
    "call",
    [
        *(f"{name}([])" for name in ["subset", "where", "concat", "mix"]),
        *(f"{name}([])" for name in ["weighted", "balanced", "repeated"]),
        "mix([], [], lengths=[])",
        "mix([indices(0)], lengths=[])",
        "mix_batches([])",
        "indices(0).shuffle(blocks=[]).sort_by([]).interleave(3).cycle(0)",
        "batch_by_length(indices(0), [], 1)",
        "batch_by_length(indices(0), [], [1, 1])",
        "balance(pack(indices(0), [], 1, window=2), [], group=2).cycle(0)",
        "batch_by_group(indices(0), [], 1)",
        "class_batches([], classes=1, per_class=1)",
    ],
)
def test_an_empty_plan_is_valid(call):
    plan = eval(call, NAMES)
    assert items_of(plan, 1) == list(cr.Sampler(plan, rank=1, world_size=2)) == []


scalars = st.sampled_from(
    [
        0,
        1,
        2,
        3,
        -1,
        2**31,
        2**62,
        2**63,
        10**400,
        0.5,
        1e308,
        5e-324,
        NAN,
        None,
        True,
        "a",
        b"",
        1j,
    ]
)
junk = scalars | st.lists(scalars | st.lists(scalars, max_size=2), max_size=4) | st.just(THREE)
ONES = [1, 1, 1]
LIMITED = {"order": THREE, "lengths": ONES, "max_size": 2, "oversize": "alone"}
CALLS = [
    (cr.indices, {"size": 3, "start": 0}),
    (cr.subset, {"indices": ONES}),
    (cr.where, {"mask": ONES}),
    (cr.weighted, {"weights": ONES, "size": 2, "seed": 0, "replacement": False}),
    (cr.weighted, {"weights": ONES, "size": 2}),
    (cr.balanced, {"labels": ONES, "power": 0, "size": 3}),
    (cr.repeated, {"factors": ONES}),
    (cr.mix, {"orders": [THREE] * 3, "weights": ONES, "size": 4, "lengths": ONES, "phases": None}),
    (THREE.shuffle, {"seed": 0, "blocks": 2, "window": 2}),
    (THREE.sort_by, {"keys": ONES}),
    (THREE.repeat_each, {"times": 1}),
    (THREE.interleave, {"runs": 1}),
    (THREE.shuffle().cycle, {"size": 1}),
    (THREE.shuffle().at_epoch, {"epoch": 1}),
    (cr.batch_by_length, {**LIMITED, "budget": 2, "tolerance": 0}),
    (cr.pack, {**LIMITED, "capacity": 2, "window": 2}),
    (cr.batch_by_group, {"order": THREE, "groups": ONES, "batch_size": 2}),
    (cr.class_batches, {"labels": ONES, "classes": 1, "per_class": 2, "num_batches": 2}),
    (cr.balance, {"batches": PACKS, "costs": ONES, "group": 2, "window": 2}),
    (cr.mix_batches, {"plans": [PACKS] * 3, "weights": ONES, "num_batches": 2}),
]


@pytest.mark.parametrize(("function", "good"), CALLS, ids=[call[0].__name__ for call in CALLS])
@settings(max_examples=2 * settings().max_examples)
@given(data=st.data())
def test_any_argument_gives_a_working_plan_or_an_error_of_ours(function, good, data):
    name = data.draw(st.sampled_from(list(good)))
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", r"indices\(plan\)|the groups")
        try:
            plan = function(**{**good, name: data.draw(junk)})
        except (TypeError, ValueError) as error:
            words = [*good, "2**62", "mean length"]
            if not any(word in str(error) for word in words):
                raise
        else:
            sampler = cr.Sampler(plan)
            assert len(list(zip(range(3), sampler, strict=False))) == min(len(plan), 3)
