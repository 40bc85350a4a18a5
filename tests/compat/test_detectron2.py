import os
import pickle
import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, SequentialSampler

import croupier as cr
from croupier.compat import detectron2 as d2
from tests.compat import vectors
from tests.compat.vectors import as_rank, on_ranks

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def next_draws():
    numbers = [random.randrange(2**31), np.random.randint(2**31), torch.randint(2**31, (1,)).item()]
    return [*numbers, os.environ["PYTHONHASHSEED"]]


def make(case):
    name, args = case["class"], dict(case["args"])
    if name == "list":
        return args["items"]
    if name == "torch.SequentialSampler":
        return SequentialSampler(range(case["size"]))
    if "sampler" in args:
        args["sampler"] = make(args["sampler"])
    if "repeat_factors" in args:
        args["repeat_factors"] = torch.tensor(args["repeat_factors"], dtype=torch.float32)
    if name == "ToIterableDataset":
        args["dataset"] = range(case["size"])
    owner, _, method = name.partition(".")
    target = getattr(d2, owner)
    if method == "__getitem__":
        return [target(**args)[case["index"]]]
    result = (getattr(target, method) if method else target)(**args)
    if result is None:
        return next_draws()
    return result.tolist() if isinstance(result, torch.Tensor) else result


class Loaded:
    """The batches of a real loader, with the dataset's own `len`."""

    def __init__(self, dataset, options):
        self.dataset, self.options = dataset, options

    def __len__(self):
        return len(self.dataset)

    def __iter__(self):
        return iter(DataLoader(self.dataset, collate_fn=list, **self.options))


def start(made, case):
    return Loaded(made, case["loader"]) if "loader" in case else made


def corrected(case):
    name = case["class"]
    if name == "RepeatFactorTrainingSampler":
        return vectors.fails("ValueError", "init")
    if name == "DatasetFromList":
        return {"epochs": [[]], "len": 0}
    if name == "DatasetFromList.__getitem__":
        return {"epochs": [case["args"]["lst"][:1]]}
    if len(set(case["args"]["group_ids"])) == 1:
        return {"epochs": case["epochs"] * 2}
    return {"epochs": [[[0, 2]], [[1, 1]], [[0, 0]]]}  # 1, and then 0, wait for the next pass


def test_the_recorded_cases(shared):
    vectors.check(shared, "detectron2", make, corrected, start=start)


factors = st.lists(st.integers(0, 12).map(lambda quarters: quarters / 4), min_size=1, max_size=9)


@given(factors.filter(any), st.integers(1, 9), st.booleans())
def test_the_ranks_stride_through_one_stream(factors, world_size, shuffle):
    size = len(factors)
    for build in (
        lambda: d2.TrainingSampler(size, shuffle, 1),
        lambda: d2.RandomSubsetTrainingSampler(2 * size, 0.5, shuffle, 1, 2),
        lambda: d2.RepeatFactorTrainingSampler(factors, shuffle=shuffle, seed=1),
    ):
        whole = list(islice(build(), 6 * world_size))
        for rank, sampler in enumerate(on_ranks(world_size, build)):
            assert list(islice(sampler, 6)) == list(islice(sampler, 6)) == whole[rank::world_size]


def test_a_copy_keeps_its_rank_where_there_is_no_group():
    with as_rank(1, 2):
        sent = pickle.dumps(d2.TrainingSampler(4, shuffle=False))
    assert list(islice(pickle.loads(sent), 3)) == [1, 3, 1]


def test_samples_come_as_often_as_their_factors_say():
    counts = Counter(islice(d2.RepeatFactorTrainingSampler([0, 0.5, 1, 2.5], seed=0), 8000))
    assert [counts[index] / 2000 for index in range(4)] == pytest.approx([0, 0.5, 1, 2.5], rel=0.06)


@pytest.mark.filterwarnings("ignore:threshold=")
@given(st.lists(st.lists(st.integers(0, 5))), st.floats(0.001, 1), st.booleans())
def test_repeat_factors_agree_with_the_native_ones(categories, threshold, sqrt):
    images = [{"annotations": [{"category_id": each} for each in own]} for own in categories]
    compute = d2.RepeatFactorTrainingSampler.repeat_factors_from_category_frequency
    native = cr.repeat_factors(categories, threshold, power=0.5 if sqrt else 1)
    torch.testing.assert_close(compute(images, threshold, sqrt), torch.tensor(native).float())


@given(st.integers(1, 60), st.integers(1, 9))
def test_inference_gives_each_rank_a_run(size, world_size):
    runs = [run.tolist() for run in np.array_split(np.arange(size), world_size)]
    assert on_ranks(world_size, lambda: list(d2.InferenceSampler(size))) == runs


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=20), st.integers(1, 4))
def test_grouped_batches_lose_nothing_between_passes(groups, batch_size):
    sampler = d2.GroupedBatchSampler(SequentialSampler(groups), groups, batch_size)
    batches = [batch for _ in range(batch_size) for batch in sampler]
    assert all(len({groups[index] for index in batch}) == 1 for batch in batches)
    assert {len(batch) for batch in batches} == {batch_size}
    assert Counter(np.ravel(batches)) == dict.fromkeys(range(len(groups)), batch_size)


@pytest.mark.parametrize("serialize", [True, False, tuple])
@pytest.mark.parametrize("copy", [True, False])
def test_a_list_dataset_copies_as_asked(copy, serialize):
    items = [{"boxes": [1]}, None, "x"]
    dataset = d2.DatasetFromList(items, copy, serialize)
    assert [dataset[index] for index in range(-3, 3)] == items * 2
    assert list(dataset) == items
    assert (dataset[0] is not items[0]) == (serialize is True or (copy and not serialize))


@pytest.mark.parametrize(("workers", "context"), [(0, None), (3, "fork"), (2, "spawn")])
def test_workers_do_not_change_the_batches(workers, context):
    sampler = d2.TrainingSampler(20, seed=3)
    items = d2.DatasetFromList(list(range(20)))
    loader = DataLoader(
        d2.ToIterableDataset(items, sampler, shard_chunk_size=4),
        batch_size=4,
        num_workers=workers,
        multiprocessing_context=context,
        worker_init_fn=d2.worker_init_reset_seed,
    )
    assert torch.cat(list(islice(loader, 12))).tolist() == list(islice(sampler, 48))


def test_seeding_decides_every_global_stream(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")  # so that it is restored
    draws = []
    for seed in (5, 5, None):
        d2.seed_all_rng(seed)
        draws.append(next_draws())
    assert draws[0] == draws[1]
    assert all(ours != theirs for ours, theirs in zip(draws[0], draws[2], strict=True))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: d2.RepeatFactorTrainingSampler([1, -1]), ValueError, r"repeat_factors\[1\]"),
        (lambda: d2.RepeatFactorTrainingSampler([1e-30]), ValueError, "nothing to draw"),
        (lambda: d2.RandomSubsetTrainingSampler(9, 0.1), AssertionError, "subset_ratio"),
        (lambda: d2.GroupedBatchSampler(d2.InferenceSampler(1), [0], 0), ValueError, "batch_size"),
        (lambda: d2.ToIterableDataset([0], iter([0])), AssertionError, "each pass"),
        (lambda: d2.ToIterableDataset([0], [0], True, 0), ValueError, "shard_chunk_size"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
