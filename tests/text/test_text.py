"""Plans as text."""

import json
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import croupier as cr
from croupier._base.call import OPERATIONS
from tests.changes.recipes import KINDS, chains
from tests.frozen import record
from tests.plans import items_of

FUNCTIONS = [record.countdown, record.staircase]
RECORDS = record.read()


@pytest.mark.parametrize("call", [each["call"] for each in RECORDS])
def test_every_recorded_plan_comes_back_from_its_text(call):
    plan = record.build(call)
    again = cr.loads(text := cr.dumps(plan), given=[plan])
    assert (again, cr.dumps(again)) == (plan, text)
    assert record.items(again, 1) == record.items(plan, 1)


def test_the_records_cover_the_table_and_the_table_every_function_that_makes_a_plan():
    lines = (json.loads(cr.dumps(record.build(each["call"])))["calls"] for each in RECORDS)
    called = {line.get("call") or next(iter(line)) for calls in lines for line in calls}
    assert called >= {name for name in OPERATIONS if name != "Split" and "." not in name}
    assert {each.__name__ for each in record.plan_makers()} - OPERATIONS.keys() <= record.RECIPES


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data())
def test_any_changed_plan_comes_back(kind, data):
    plan, run = data.draw(chains(kind))
    again = cr.loads(cr.dumps(plan), given=[plan])
    assert (again, again.tolist(run.place[0])) == (plan, plan.tolist(run.place[0]))


def ramp(weights):
    parts = cr.parts({"web": 1000, "code": 300, "books": 50})
    main = cr.mix({name: part.shuffle() for name, part in parts.items()}, weights, size=9000)
    return main.batch(8).then(main.batch(32), at=20).skip(2, at=50)


def test_a_text_fits_on_a_screen_and_a_weight_can_be_edited_in_one_place():
    text = cr.dumps(ramp({"web": 0.1 + 0.2, "code": 2, "books": 1e-300}))
    assert len(text.splitlines()) <= 14
    assert cr.loads(text) == ramp([0.1 + 0.2, 2, 1e-300])
    assert cr.loads(text.replace('"code": 2.0', '"code": 5')) == ramp([0.1 + 0.2, 5, 1e-300])


ROWS = np.arange(2000)
LARGE = {
    "lengths": (ROWS % 9 + 1.0, lambda values: cr.pack(cr.indices(2000), values, 20)),
    "labels": ([f"class {row % 7}" for row in ROWS], cr.balanced),
    "mask": ((ROWS % 3 > 0).tolist(), cr.where),
    "keys": (
        np.stack([ROWS % 90, ROWS], 1),
        partial(cr.batch_distinct, cr.indices(9), batch_size=2),
    ),
    "make": (record.countdown, partial(cr.order_from, name="down")),
}


@pytest.mark.parametrize("argument", LARGE)
def test_large_arrays_and_functions_must_be_given(argument):
    value, make = LARGE[argument]
    text = cr.dumps(make(value))
    assert len(text) < 400
    assert cr.loads(text, given=[ROWS, print, value]) == make(value)
    with pytest.raises(ValueError, match=f"{argument} is <.*pass it in given"):
        cr.loads(text, given=[ROWS, print])
    with pytest.raises(ValueError, match=r"given=\[array\]"):
        cr.loads(text, given=ROWS)


def test_functions_of_one_name_are_told_apart_by_the_plans_names():
    functions = {"a": lambda _: [1], "b": lambda _: [2]}
    text = cr.dumps(cr.concat(cr.order_from(make, name=name) for name, make in functions.items()))
    assert cr.loads(text, given=functions).tolist() == [1, 2]
    with pytest.raises(ValueError, match="several are <function <lambda>>"):
        cr.loads(text, given=functions.values())


def test_ten_thousand_sources_need_nothing_given():
    plan = cr.mix(cr.parts([3] * 10_000), range(1, 10_001))
    assert cr.loads(cr.dumps(plan)) == plan


def text_of(*calls):
    return json.dumps({"format": 2, "plan": calls[-1].get("id"), "calls": calls})


ONE = {"id": "0", "call": "indices", "size": 1}
VARYING = cr.pack(cr.indices(3).shuffle(), [1, 2, 3], 3, window=2).cycle(5)


def chain(count, call):
    return text_of(ONE, *({"id": str(at + 1), **call(str(at))} for at in range(count)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: "{", "not JSON.*line 1"),
        (lambda: "[" * 10**6, "nests too deeply"),
        (lambda: " " * (2**26 + 1), r"2\*\*26"),
        (lambda: '{"format": 3, "calls": []}', "upgrade croupier"),
        (lambda: text_of({"id": "a", "call": "os.system"}), r"calls\[0\].*none of croupier's"),
        (lambda: text_of(ONE, {"id": "a", "call": "tolist", "of": "0"}), "none of croupier's"),
        (lambda: text_of({"id": "a", "call": "shuffle", "of": "a"}), "no earlier call"),
        (lambda: text_of(ONE | {"size": -1}), r"'0' \(indices\): size must be at least 0"),
        (lambda: text_of(ONE | {"\x1b[2J": 1}), r"\\x1b\[2J"),
        (lambda: chain(101, lambda of: {"call": "shuffle", "of": of}), "nests 102 deep"),
        (lambda: chain(60, lambda of: {"call": "concat", "orders": [of, of]}), "limits are"),
        (lambda: cr.dumps(VARYING.skip(1, at=1)).replace("[0, 1]", f"[{2**60}, 1]"), "ahead"),
    ],
)
def test_a_bad_text_is_refused_with_its_place(text, cause):
    with pytest.raises(ValueError, match=cause):
        cr.loads(text())


SEEDS = [cr.dumps(record.build(each["call"])) for each in RECORDS] + [cr.dumps(ramp([1, 2, 3]))]
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 40)
    | st.sampled_from([2**63, 10**400, "#1", "#2", "<function x>", *OPERATIONS])
    | st.floats(-1, 40)
    | st.sampled_from([float("nan"), float("inf")])
    | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(max_examples=settings().max_examples * 5)
@given(data=st.data(), text=st.sampled_from([each for each in SEEDS if len(each) < 9000]))
def test_any_text_gives_a_plan_or_a_value_error(data, text):
    whole = json.loads(text)
    for target in data.draw(
        st.lists(st.sampled_from([*whole["calls"], whole]), min_size=1, max_size=2)
    ):
        key = data.draw(st.sampled_from([*target, "of", "at", "replan", "seed"]))
        target[key] = data.draw(values)
    text = json.dumps(whole)
    try:
        plan = cr.loads(
            text[: data.draw(st.none() | st.none() | st.integers(0, 200))], given=FUNCTIONS
        )
    except ValueError as error:
        assert str(error).isprintable()  # noqa: PT017
    else:
        assert cr.loads(cr.dumps(plan), given=FUNCTIONS) == plan


def test_names_change_no_order_and_stay_with_the_plan():
    parts = cr.parts({"web": 30, "books": 10})
    named, listed = cr.mix(parts, {"books": 1, "web": 3}), cr.mix(parts.values(), [3, 1])
    assert items_of(named.shuffle()) == items_of(listed.shuffle())
    for plan in (named, pickle.loads(pickle.dumps(named)), cr.loads(cr.dumps(named))):
        assert repr(plan).startswith("mix({'web': indices(30), 'books': ")
        list(sampler := cr.Sampler(plan.batch(4)))
        assert sampler.passes() == {"web": 1, "books": 1}
        assert [each.name for each in cr.report(sampler).sources] == ["web", "books"]
    assert cr.mix(parts, pd.Series({"books": 1, "web": 3})) == cr.mix(parts, pd.Series([3, 1]))
    batches = cr.mix_batches({name: part.batch(5) for name, part in parts.items()})
    assert list(cr.Sampler(batches).passes()) == ["web", "books"]
    capped = cr.cap_weights({"web": 1, "books": 1}, parts, draws=40, passes={"web": 9, "books": 1})
    assert capped == {"web": 30, "books": 10}


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ({"web": 1}, r"names \['web'\], but the sources have \['web', 'none'\]"),
        ({"web": -1, "none": 0}, r"weights\['web'\] must be"),
        ({"web": 1, "none": 1}, r"weights\['none'\] is 1.*empty source"),
    ],
)
def test_errors_go_by_name(weights, cause):
    with pytest.raises(ValueError, match=cause):
        cr.mix(cr.parts({"web": 3, "none": 0}), weights)


def test_a_report_shows_names_as_text_and_skips_and_batch_sizes_as_such():
    main = cr.mix(cr.parts({"<b>\x1b[2J": 40}))
    found = cr.report(cr.Sampler(main.batch(2).then(main.batch(4), at=2).skip(3, at=5)))
    assert [(each.batch_size, each.skip) for each in found.stages] == [(2, 0), (4, 0), (4, 3)]
    assert "skip of 3" in repr(found)
    assert "\x1b" not in repr(found)
    assert "<b>" not in found._repr_html_()
