"""Samplers with a split. tests/test_laws.py has the laws, and test_split.py the sharing out."""

import pickle
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import croupier as cr
from tests.plans import flat, job

TEN = cr.indices(10).batch(7)


@pytest.mark.parametrize(
    ("remainder", "expected"),
    [
        ("spread", [[[[0, 1], [2, 3]], [[7], [8]]], [[[4, 5], [6]], [[9], [7]]]]),
        ("pad", [[[[0, 1], [2, 3]], [[7], [8]]], [[[4, 5], [6, 0]], [[9], [7]]]]),
        ("drop", [[[[0], [1]], [[7], [8]]], [[[2], [3]], [[9], [7]]]]),
    ],
)
def test_each_step_has_its_own_remainder(remainder, expected):
    samplers = job(TEN, 2, split=cr.Split(micro_batches=2), remainder=remainder)
    assert [list(sampler) for sampler in samplers] == expected
    with pytest.raises(ValueError, match="collect"):
        _ = samplers[0].padding


def test_a_job_resumes_with_the_same_steps_on_other_ranks_and_another_split():
    plan = cr.indices(100).shuffle().batch(12)
    before = job(plan, 2, split=cr.Split())[1]
    list(islice(before, 3))
    assert before.state_dict()["position"] == 3
    after = job(plan, 3, split=cr.Split(np.arange(100), micro_batches=2, padded=True))
    for sampler in after:
        sampler.load_state_dict(before.state_dict())
    steps = [set(flat(list(step))) for step in zip(*after, strict=True)]
    assert steps == [set(batch) for batch in plan.tolist()[3:]]


def test_every_rank_of_a_step_has_one_kind_of_sample():
    kinds = ["text"] * 15 + ["image"] * 9
    plan = cr.batch_by_group(cr.indices(24).shuffle(), kinds, 4)
    steps = [flat(list(step)) for step in zip(*job(plan, 2, split=cr.Split()), strict=True)]
    assert [len({kinds[sample] for sample in step}) for step in steps] == [1] * 7
    assert set(flat(steps)) == set(range(24))


@pytest.mark.parametrize(
    "wrap", [lambda plan: plan, lambda plan: plan.cycle(50), lambda plan: cr.mix_batches([plan])]
)
def test_a_rank_computes_only_its_own_samples(wrap, monkeypatch):
    order, computed = cr.indices(10**15).shuffle(), []
    take = order._plan.take
    monkeypatch.setattr(order._plan, "take", lambda at, e: computed.append(len(at)) or take(at, e))
    sampler = cr.Sampler(wrap(order.batch(2**20)), split=cr.Split(), rank=4095, world_size=4096)
    sampler.seek(7)
    assert next(iter(sampler)) == take(np.arange(2**23 - 256, 2**23), 0).tolist()
    assert computed == [256]


def test_batch_is_lazy_at_any_length():
    plan = cr.indices(2**62).batch(3)
    assert plan.take([len(plan) - 1, 0]) == [[2**62 - 1], [0, 1, 2]]
    assert cr.indices(7).batch(3, drop_last=True).tolist() == [[0, 1, 2], [3, 4, 5]]


class OnlySome(list):
    def __getitem__(self, index):
        assert index < 7
        return super().__getitem__(index)


@pytest.mark.parametrize(
    "container",
    [
        OnlySome,
        lambda values: np.array(values, np.uint8),
        lambda values: pd.Series(values, index=range(10, 0, -1)),
        lambda values: pa.chunked_array([values[:3], values[3:]]),
        torch.tensor,
    ],
)
def test_total_reads_any_container_by_position(container):
    sampler = job(TEN, 2, split=cr.Split())[0]
    next(iter(sampler.track(sampler)))
    found = sampler.total(container([200 + index for index in range(10)]))
    assert (found, type(found)) == (1421, int)
    assert sampler.total([0.1] * 10) == pytest.approx(0.7)


def test_total_is_of_the_delivered_step_and_not_a_prefetched_one():
    sampler = job(cr.indices(9).batch(4), 2, split=cr.Split())[0]
    loader = torch.utils.data.DataLoader(range(9), batch_sampler=sampler, num_workers=1)
    assert [(sampler.total(), sampler.total(range(9))) for _ in sampler.track(loader)] == [
        (4, 6),
        (4, 22),
        (2, 16),
    ]


def test_total_says_what_it_lacks():
    sampler = cr.Sampler(TEN, split=cr.Split())
    next(iter(sampler.track(sampler)))
    with pytest.raises(ValueError, match="values has 3 entries"):
        sampler.total([1, 2, 3])
    next(iter(sampler))
    with pytest.raises(RuntimeError, match=r"Loader.*track"):
        sampler.total()


def test_flat_moves_the_position_with_a_steps_last_micro_batch():
    sampler = cr.Sampler(TEN, split=cr.Split(micro_batches=2))
    loader = sampler.track(sampler, flat=True)
    seen = [(part, loader.state_dict()["position"], sampler.total()) for part in loader]
    assert seen == [([0, 1, 2, 3], 0, 7), ([4, 5, 6], 1, 7), ([7, 8], 1, 3), ([9], 2, 3)]
    assert len(loader) == 4


def test_a_break_within_the_last_step_does_not_finish_the_epoch():
    sampler = cr.Sampler(TEN, split=cr.Split(micro_batches=2))
    list(islice(sampler.track(sampler, flat=True), 3))
    twin = pickle.loads(pickle.dumps(sampler))
    assert (twin.remaining, twin.state_dict()) == (1, sampler.state_dict())
    assert list(sampler.epochs(1)) == [0]


def test_flat_refuses_what_is_not_a_list_of_micro_batches():
    sampler = cr.Sampler(TEN, split=cr.Split([1] * 10, budget=3))
    with pytest.raises(ValueError, match="micro_batches=k"):
        sampler.track(sampler, flat=True)
    sampler = cr.Sampler(TEN, split=cr.Split(micro_batches=2))
    with pytest.raises(TypeError, match=r"torch.Loader"):
        next(iter(sampler.track(({"x": step, "y": 0} for step in sampler), flat=True)))


@pytest.mark.parametrize(
    ("plan", "options", "message"),
    [
        (cr.indices(10), {}, r"order.batch\(256\)"),
        (TEN, {"batch_size": 2}, "leave it out"),
        (TEN, {"remainder": "uneven"}, "uneven"),
        (TEN, {"remainder": "pad", "split": cr.Split(range(10), padded=True)}, "padded"),
        (TEN, {"split": cr.Split(range(10), budget=8)}, r"lengths\[9\] is 9"),
        (TEN, {"split": cr.Split(range(9))}, "lengths has 9 entries"),
        (TEN, {"split": 2}, r"cr.Split\(\)"),
    ],
)
def test_bad_arguments_are_refused_when_the_sampler_is_made(plan, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cr.Sampler(plan, **{"split": cr.Split()} | options)
