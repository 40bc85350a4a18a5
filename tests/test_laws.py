"""The laws that every plan obeys."""

import copy
import json
import os
import pickle
import random
import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import croupier as cr
from croupier._base.samples import drawn
from croupier.public import wrap
from tests.plans import BATCHES, DATASET, PLANS, PUBLIC, flat, items_of, job, quietly, splits

epochs = st.integers(0, 4)


def law(test, kinds=PLANS):
    checked = settings(max_examples=settings().max_examples // 4)(given(data=st.data())(test))
    return pytest.mark.parametrize("kind", kinds)(checked)


@law
def test_a_pickled_plan_is_the_same_whatever_either_did_before(kind, data):
    plan = data.draw(PLANS[kind])
    twin = pickle.loads(pickle.dumps(plan))
    expected = [items_of(plan, epoch) for epoch in range(4)]
    for epoch in data.draw(st.permutations(range(4))):
        random.seed(epoch), np.random.seed(epoch)
        assert items_of(twin, epoch) == expected[epoch]
    assert twin is not plan
    assert twin == plan == copy.deepcopy(plan)
    assert repr(twin) == repr(plan)


@law
def test_take_agrees_with_the_whole_epoch(kind, data):
    plan, epoch = data.draw(PLANS[kind]), data.draw(epochs)
    whole = items_of(plan, epoch)
    positions = data.draw(st.lists(st.integers(0, len(whole) - 1))) if whole else []
    taken = plan.take(positions, epoch=epoch)
    if isinstance(plan, cr.Order):
        assert (taken.dtype, len(whole)) == (np.int64, len(plan))
        taken = taken.tolist()
    else:
        assert (plan.length(epoch), len(plan)) == (len(whole), len(plan.tolist()))
        assert all(whole)
    assert taken == [whole[position] for position in positions]
    with pytest.raises(ValueError, match=r"positions\[0\]"):
        plan.take([len(whole)], epoch=epoch)


@law
def test_ranks_step_equally_and_every_sample_comes_once(kind, data):
    plan, epoch = data.draw(PLANS[kind]), data.draw(epochs)
    batch_size = data.draw(st.none() | st.integers(1, 4))
    samplers = job(plan, data.draw(st.integers(1, 7)), batch_size=batch_size)
    seen, results = [], []
    for sampler in samplers:
        sampler.set_epoch(epoch)
        steps = list(sampler)
        assert len(steps) == len(sampler) == len(samplers[0])
        assert all(map(flat, steps))
        assert json.loads(json.dumps(steps)) == steps
        assert sampler.state_dict() == samplers[0].state_dict()
        results.append(flat(steps))
        seen += results[-1][: len(results[-1]) - sampler.padding]
    expected = sorted(flat(items_of(plan, epoch)))
    assert sorted(seen) == expected
    assert samplers[0].collect(results) == (expected, expected)


@partial(law, kinds=BATCHES)
def test_under_any_split_each_batch_is_one_step_of_the_job(kind, data):
    plan, epoch, options = data.draw(PLANS[kind]), data.draw(epochs), data.draw(splits())
    samplers = job(plan, ranks := data.draw(st.integers(1, 5)), **options)
    batches, split, remainder = items_of(plan, epoch), *options.values()
    for sampler in samplers:
        sampler.set_epoch(epoch)
    totals = [
        (part, each.total(), each.total(range(DATASET)))
        for each in samplers[-1:]
        for part in each.track(each)
    ]
    passes = [*map(list, samplers[:-1]), [part for part, *_ in totals]]
    assert {len(each) for each in [*passes, *samplers]} == {len(batches)}
    kept = []
    for k, (batch, *step) in enumerate(zip(batches, *passes, strict=True)):
        assert step == [samplers[0].step(k, rank=rank) for rank in range(ranks)]
        assert totals[k][1:] == (len(flat(step)), sum(flat(step)))
        parts = [part for own in step for part in (own if split.nests else [own])]
        assert all(parts)
        if remainder == "spread":
            assert step == split.share(batch, ranks)
        else:
            assert len({len(part) for part in parts}) == 1
        kept += batch[: len(flat(step))]
        assert Counter(flat(step)) >= Counter(batch[: len(flat(step))])
        assert set(flat(step)) <= set(batch)
    assert samplers[0].collect(map(flat, passes)) == (sorted(kept), sorted(kept))


@law
def test_the_contracts_flags_and_samples_are_true(kind, data):
    plan = data.draw(PLANS[kind])
    first, *later = [items_of(plan, epoch) for epoch in range(5)]
    possible = set(np.flatnonzero(drawn(plan._plan.samples(), "lengths", DATASET)).tolist())
    is_foreseen = "order_from" not in repr(plan)  # only its first epoch is known in advance
    assert possible >= set(flat([first, later])) or not is_foreseen
    assert all(isinstance(item, list) == plan._plan.facts.is_batched for item in first)
    assert plan._plan.facts.read_ahead >= 1
    for items in later:
        assert not plan._plan.facts.same_length or len(items) == len(first)
        assert not plan._plan.facts.same_every_epoch or items == first
        assert not plan._plan.facts.same_samples or (sorted(flat(items)), possible) == (
            sorted(flat(first)),
            set(flat(first)),
        )
        if isinstance(plan, cr.Order) and is_foreseen:
            assert max(items, default=-1) < plan._plan.facts.bound


@law
def test_the_contracts_parts_and_limit_are_true(kind, data):
    plan, epoch = data.draw(PLANS[kind]), data.draw(epochs)
    items = items_of(plan, epoch)
    inside = plan._plan
    assert inside.inner is None or inside.inner.call in inside.call.inputs
    if isinstance(plan, cr.Batches) and inside.reorders:
        assert sorted(items) == sorted(items_of(wrap(inside.inner), epoch))
    if isinstance(plan, cr.Batches) and inside.order:
        given, dealt = Counter(items_of(wrap(inside.order), epoch)), Counter(flat(items))
        assert dealt <= given if inside.facts.drops_last else dealt == given
        assert wrap(inside.over(inside.inner)) == plan
    lengths, most = plan._plan.facts.limit
    if most is not None:
        assert all(len(batch) == 1 or lengths[batch].sum() <= most for batch in items)


@law
def test_the_contracts_draws_count_what_each_source_has_given(kind, data):
    plan, epoch = data.draw(PLANS[kind]), data.draw(epochs)
    if not (sources := plan._plan.facts.sources):
        return
    length = len(items_of(plan, epoch))
    counts = [plan._plan.draws(epoch, range(stop)) for stop in range(length + 1)]
    assert counts[0].shape == (len(sources),)
    assert (np.diff(counts, axis=0) > -1e-9).all()
    if length:
        assert counts[-1] == pytest.approx(plan._plan.draws(epoch + 1, range(0)))
    if plan._plan.facts.is_batched == sources[0].facts.is_batched:
        assert (counts[-1] - counts[0]).sum() == pytest.approx(length)


def test_plans_nest_to_any_depth_in_fingerprints_reprs_and_pickles():
    def nested():
        order = cr.indices(3)
        for depth in range(5000):
            order = order.at_epoch(0) if depth % 2 else cr.concat([order])
        return order

    assert nested() == pickle.loads(pickle.dumps(nested())) != nested().at_epoch(0)
    assert repr(nested()) == "concat([" * 2500 + "indices(3)" + "]).at_epoch(0)" * 2500


@law
def test_a_plan_is_not_iterable_and_prints_as_a_call(kind, data):
    plan = data.draw(PLANS[kind])
    with pytest.raises(TypeError, match="Sampler"):
        iter(plan)
    if "<" not in repr(plan):
        assert quietly(eval)(repr(plan), dict(PUBLIC)) == plan


VALUES = [3, 1, 4, 1, 5, 2, 2, 6, 0, 3]
TEN = cr.indices(10).shuffle()
TAKE_AN_ARRAY = {
    "subset": cr.subset,
    "weighted": cr.weighted,
    "balanced": cr.balanced,
    "repeated": cr.repeated,
    "sort_by": TEN.sort_by,
    "parts": lambda values: cr.concat(cr.parts(values)),
    "blocks": lambda values: cr.indices(27).shuffle(blocks=values),
    "mix weights": lambda values: cr.mix(cr.parts([2] * 10), values),
    "mix lengths": lambda values: cr.mix(cr.parts([5, 5]), [1, 1], lengths=values),
    "batch_by_length": lambda values: cr.batch_by_length(TEN, values, 8),
    "pack": lambda values: cr.pack(TEN, values, 8),
    "batch_by_group": lambda values: cr.batch_by_group(TEN, values, 2),
    "class_batches": lambda values: cr.class_batches(values, classes=2, per_class=2),
    "balance": lambda values: cr.balance(cr.pack(TEN, VALUES, 8), values, group=2),
}


@pytest.mark.parametrize("make", TAKE_AN_ARRAY.values(), ids=TAKE_AN_ARRAY)
def test_equal_values_make_equal_plans_in_any_container(make, tmp_path):
    np.save(tmp_path / "values.npy", VALUES)
    containers = [
        tuple(VALUES),
        *(np.array(VALUES, dtype) for dtype in ["u1", "i1", ">i4", "u8", "f2", "f4", "O"]),
        np.repeat(VALUES, 2)[::2],
        np.load(tmp_path / "values.npy", mmap_mode="r"),
        pd.Series(VALUES, index=range(10, 0, -1)),
        pd.Series(VALUES, dtype="Int64"),
        pd.Series(VALUES, dtype="category"),
        pa.array(VALUES),
        pa.chunked_array([VALUES[:4], VALUES[4:]]),
        torch.tensor(VALUES),
        torch.tensor(VALUES, dtype=torch.bfloat16, requires_grad=True),
    ]
    expected = make(VALUES)
    for values in containers:
        assert make(values) == expected, repr(values)
        assert items_of(make(values), 1) == items_of(expected, 1)


@pytest.mark.parametrize("make", TAKE_AN_ARRAY.values(), ids=TAKE_AN_ARRAY)
@pytest.mark.parametrize("dtype", ["u1", "i8", "f8"])
def test_changing_an_array_afterwards_changes_nothing(make, dtype):
    values = np.array(VALUES, dtype)
    plan = make(values)
    values[:] = 1
    if isinstance(plan, cr.Order):
        plan.to_numpy()[:] = 0
        plan.take(range(len(plan)))[:] = 0
    assert plan == make(VALUES)
    assert items_of(plan) == items_of(make(VALUES))


def test_string_labels_are_alike_in_any_container():
    words = ["b", "a", "é", "b", "ab", "a"]
    containers = [np.array(words), np.array(words, object), pd.Series(words), pa.array(words)]
    containers += [
        pd.Categorical(words, ["é", "b", "ab", "a"]),
        pa.array(words).dictionary_encode(),
    ]
    assert {cr.balanced(each) for each in containers} == {cr.balanced(words)}


def test_every_argument_is_in_the_fingerprint():
    ten, two = cr.indices(10), cr.parts([4, 6])
    packs = cr.pack(ten, VALUES, 8)
    plans = [
        *(ten, cr.indices(11), cr.indices(10, start=1), ten[1:], ten[:1], ten[::2], ten[ten]),
        *(ten.shuffle(seed) for seed in [0, 1, (0, 0), (1, 0), (0, 1), -1, 2**64]),
        *(ten.shuffle(blocks=5), ten.shuffle(blocks=[5, 5]), ten.shuffle(blocks=5, window=1)),
        *(ten.cycle(2), ten.interleave(2), ten.repeat_each(2), ten.at_epoch(2)),
        *(ten.sort_by(VALUES), ten.sort_by(VALUES, reverse=True), ten.sort_by(VALUES[::-1])),
        *(cr.concat(two), cr.concat(two[::-1]), cr.mix(two), cr.mix(two, [1, 1])),
        *(cr.mix(two, size=4), cr.mix(two, seed=1), cr.mix(two, size=4, phases={1: [1, 1]})),
        *(cr.weighted(VALUES), cr.weighted(VALUES, size=3), cr.weighted(VALUES, seed=1)),
        *(cr.weighted(VALUES, size=3, replacement=False), cr.balanced(VALUES, power=0.5)),
        *(cr.order_from(range, name="a"), cr.order_from(range, name="b"), cr.balanced(VALUES)),
        *(packs, cr.pack(ten, VALUES, 9), cr.pack(ten, VALUES, 8, window=3), packs.cycle(2)),
        *(cr.pack(ten, VALUES, 8, max_size=3), cr.pack(ten, VALUES, 8, oversize="skip")),
        *(cr.batch_by_length(ten, VALUES, 8), cr.batch_by_length(ten, VALUES, 8, tolerance=0)),
        *(cr.balance(packs, VALUES, group=2), cr.balance(packs, VALUES, group=2, window=1)),
    ]
    assert len(set(plans)) == len({cr.dumps(plan) for plan in plans}) == len(plans)


def test_spelling_out_a_default_changes_nothing():
    ten = cr.indices(10)
    assert cr.indices(range(10), start=0).shuffle((0,), blocks=None, window=8) == ten.shuffle()
    assert cr.batch_by_length(ten, VALUES, 8.0, tolerance=0.02) == cr.batch_by_length(
        ten, VALUES, 8
    )


def test_repr_reads_like_the_calls():
    plan = cr.batch_by_length(cr.indices(10).shuffle(3).at_epoch(0)[2:], VALUES, 8, max_size=2)
    assert repr(plan.cycle(5)) == (
        "batch_by_length(indices(10).shuffle(seed=3).at_epoch(0)[2:], <10 values>, 8, max_size=2)"
        ".cycle(5)"
    )


def test_another_process_agrees_and_loads_no_framework():
    code = (
        "import sys, croupier as cr; plan = cr.balanced(list('mississippi')).shuffle();"
        "print(plan.to_numpy(), cr.Sampler(plan).state_dict(), list(cr.Sampler(plan)));"
        "assert not {'torch', 'pandas', 'scipy', 'matplotlib', 'pyarrow'} & set(sys.modules)"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": n}
        )
        for n in "12"
    }
    assert len(outputs) == 1
