"""Inputs that are large in an unusual way. These tests count bytes and calls, and never time."""

import enum
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import croupier as cr
from croupier import tokens


def traced(work):
    """The bytes that its result holds, and the most that it ever held."""
    tracemalloc.start()
    try:
        result = work()
        return (*tracemalloc.get_traced_memory(), result)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "batch",
    [
        lambda part, lengths: cr.batch_by_length(part, lengths, 4096),
        lambda part, lengths: cr.batch_by_length(part, lengths / 7, 4096),
        lambda part, lengths: cr.pack(part, lengths, 4096),
        lambda part, lengths: cr.batch_by_group(part, lengths % 5, 8),
    ],
)
def test_plans_of_the_same_lengths_share_them(batch):
    lengths = np.random.default_rng(0).integers(1, 1000, 200_000)

    def held(sources):
        parts = cr.parts([len(lengths) // sources] * sources)
        return traced(lambda: cr.mix_batches([batch(part, lengths) for part in parts]))[0]

    assert held(40) < 1.5 * held(1)


def test_arrays_that_differ_in_one_entry_are_not_shared():
    values = np.arange(100_000)
    first = cr.subset(values)
    values[12_345] = 0
    assert [each.take([12_345])[0] for each in (first, cr.subset(values))] == [12_345, 0]


@pytest.mark.parametrize("container", [list, tuple, pd.Series, pa.array])
@pytest.mark.parametrize("long", ["z" * 2000, b"z" * 2000], ids=["str", "bytes"])
def test_one_long_label_widens_no_other(container, long):
    def labels(last):
        return container([last[:1] * (1 + row % 2) for row in range(50_000)] + [last])

    def work(given=labels(long)):  # noqa: B008
        return cr.report(cr.Sampler(cr.balanced(given, size=9)), labels=given)

    assert traced(work)[1] < 10e6
    assert cr.balanced(labels(long)) == cr.balanced(labels(long[:3]))


@pytest.mark.parametrize("container", [list, lambda values: np.array(values, object)])
@pytest.mark.parametrize("large", [2**53, -(2**60), 2**64, np.int64(2**60)])
def test_large_ints_beside_a_float_stay_apart_as_labels(container, large):
    labels = container([large, large + 1, 0.5])
    sampler = cr.Sampler(cr.batch_by_group(cr.indices(3), labels, 3))
    assert sorted(sampler) == [[0], [1], [2]]
    assert {each.name for each in cr.report(sampler, labels=labels).labels} == set(labels)


def test_an_infinite_key_does_not_make_objects_of_the_others():
    keys = np.random.default_rng(0).random(100_000)
    finite = traced(lambda: cr.indices(keys).sort_by(keys))[1]
    keys[0] = np.inf
    assert traced(lambda: cr.indices(keys).sort_by(keys))[1] < 1.2 * finite


def test_enum_labels_are_numbered_by_name_as_in_the_first_release():
    size = enum.Enum("S", {"A": "the larger", "B": "the smaller", "C": "an average"}, type=str)
    assert cr.balanced([size.C, size.A, size.B]) == cr.balanced([2, 0, 1])


def test_a_large_index_beside_a_float_stays_itself():
    assert cr.subset([2**53 + 1, 5.0]).to_numpy().tolist() == [2**53 + 1, 5]


def test_a_mix_of_many_sources_calls_each_a_few_times(monkeypatch):
    parts, calls = cr.parts([1000] * 2000), []
    take = parts[0]._plan.take
    monkeypatch.setattr(parts[0]._plan, "take", lambda *args: calls.append(args) or take(*args))
    order = cr.mix(parts, size=500_000).cycle(500_000)
    assert len(order.to_numpy()) == sum(map(len, cr.Sampler(order, batch_size=100)))
    assert len(calls) <= 8  # blocks of a fixed size made over 30


def test_a_concat_made_in_a_loop_works_at_any_depth():
    order = cr.indices(0)
    for part in cr.parts([2] * 3000):
        order = cr.concat([order, part])
    mixed = cr.mix([order.shuffle()], [1], lengths=np.ones(6000))
    assert pickle.loads(pickle.dumps(order)).to_numpy().tolist() == list(range(6000))
    assert sorted(cr.Sampler(mixed)) == list(range(6000))


def test_track_plans_the_epoch_before_the_loader_starts():
    events = []

    def loader():
        events.append("workers fork")
        yield from sampler

    sampler = cr.Sampler(cr.order_from(lambda epoch: events.append(epoch) or [0], name="logged"))
    sampler.set_epoch(1)
    assert (list(sampler.track(loader())), events) == ([0], [0, 1, "workers fork"])


def test_passes_of_interleaved_batches_need_no_list():
    def passes(size, steps, held=lambda plan: plan):
        plan = held(cr.mix(cr.parts([10, 30]), [1, 3], size=size).batch(8))
        sampler = cr.Sampler(plan.interleave(4))
        sampler.seek(steps)
        return list(sampler.passes().values())

    assert passes(10**12, 10**10) == [2 * 10**9] * 2
    listed = partial(cr.balance, costs=[1] * 40, group=1)
    assert all(passes(83, steps) == passes(83, steps, listed) for steps in range(12))


@pytest.mark.parametrize(
    "work",
    [
        lambda: cr.indices(2**40).batch(2**20).tolist(),
        lambda: cr.indices(2**40).batch(2**20).skip(1, at=0).tolist(),
        lambda: cr.indices(2**40).to_numpy(),
        lambda: cr.Sampler(cr.indices(2**40).batch(2**20)).collect([[]]),
        lambda: list(
            cr.Sampler(cr.indices(9).batch(3), split=cr.Split(micro_batches=2**30), min_size=2)
        ),
    ],
)
def test_more_samples_than_can_be_held_are_refused_at_once(work):
    with pytest.raises(ValueError, match=r"2\*\*31 - 1"):
        work()


@pytest.mark.parametrize("draw", [lambda part, n: cr.mix([part], size=n), cr.Order.cycle])
def test_a_token_stream_is_not_drawn_past_its_last_epoch(draw):
    [part] = tokens.Sequences(tokens.Corpus(np.arange(8)), 4).parts
    assert draw(part.shuffle(), 2**23).take([2**23 - 1])[0] >> 40 == 2**22 - 1
    with pytest.raises(ValueError, match=r"2\*\*22 epochs"):
        draw(part.shuffle(), 2**23 + 1)
