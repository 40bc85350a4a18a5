import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import BatchSampler, RandomSampler

from croupier.compat import s3prl as s3
from tests.compat import vectors


def make(case):
    name, args = case["class"], dict(case["args"])
    if name == "list":
        return args["items"]
    if "batch_sampler" in args:
        args["batch_sampler"] = make(args["batch_sampler"])
    if "reduce_func" in args:
        args["reduce_func"] = {"sum": sum}[args["reduce_func"]]
    if name == "FixedBatchSizeBatchSampler":
        args["data_source"] = range(case["size"])
    return getattr(s3, name)(**args)


def generator(seed):
    return torch.Generator().manual_seed(seed)


def torch_batches(size, batch_size, seed):
    return BatchSampler(RandomSampler(range(size), generator=generator(seed)), batch_size, False)


def corrected(case):
    name, args = case["class"], case["args"]
    if name == "MaxTimestampBatchSampler":
        return vectors.fails("ValueError", "iter")
    if name == "FixedBatchSizeBatchSampler":
        batches = torch_batches(case["size"], args["batch_size"], args["seed"])
        return {"epochs": [list(batches), list(batches)], "len": len(batches)}
    if name == "DistributedBatchSamplerWrapper":
        samples = flat(args["batch_sampler"]["args"]["items"])
        if args.get("allow_duplicates"):
            samples += samples[: -len(samples) % args["num_replicas"]]
        order = samples[args["rank"] :: args["num_replicas"]]
    else:  # batches of one; a shuffle within those draws nothing
        size = len(args["lengths"])
        longest_first = sorted(range(size), key=lambda index: -args["lengths"][index])
        order = torch.randperm(size, generator=generator(12345678)).tolist()
        if name == "SortedBucketingSampler":
            order = [longest_first[at] for at in order] if args["shuffle"] else longest_first
    return {"epochs": [[[index] for index in order]], "len": len(order)}


def flat(batches):
    return [index for batch in batches for index in batch]


def test_the_recorded_cases(shared):
    vectors.check(shared, "s3prl", make, corrected)


def padded(lengths):
    return max(lengths) * len(lengths)


@given(
    st.lists(st.integers(0, 9), max_size=40),
    st.integers(9, 60),
    st.sampled_from([int, float, np.float32]),
    st.booleans(),
)
def test_the_default_cost_cuts_where_the_function_would(tenths, budget, kind, shuffle):
    scale = 1 if kind is int else 10
    lengths, budget = [kind(each / scale) for each in tenths], budget / scale
    if kind is np.float32 and np.lib.NumpyVersion(np.__version__) < "2.0.0":
        lengths = torch.tensor(lengths)  # whose arithmetic stays single in any NumPy
    batches = list(s3.MaxTimestampBatchSampler(lengths, budget, shuffle))
    assert batches == list(
        s3.MaxTimestampBatchSampler(lengths, budget, shuffle, reduce_func=padded)
    )
    assert sorted(flat(batches)) == list(range(len(lengths)))
    assert all(padded([lengths[index] for index in batch]) <= budget for batch in batches)


def test_an_epoch_is_planned_once_and_again_when_it_changes():
    calls = []
    sampler = s3.MaxTimestampBatchSampler(
        [1] * 8, 4, shuffle=True, reduce_func=lambda lengths: calls.append(1) or sum(lengths)
    )
    assert len(sampler) == 2
    planned, first = len(calls), list(sampler)
    assert len(s3.DistributedBatchSamplerWrapper(sampler, 2, 0)) == 1
    assert len(calls) == planned
    sampler.set_epoch(1)
    assert list(sampler) != first
    sampler.max_length = 2
    assert len(sampler) == 4


def test_there_may_be_no_limit():
    assert list(s3.MaxTimestampBatchSampler([3, 0, 1], math.inf)) == [[0, 1, 2]]


@given(st.integers(1, 30), st.integers(1, 9), st.integers(0, 99), st.integers(0, 3))
def test_fixed_batches_follow_torch_whatever_len_is_asked(size, batch_size, seed, epoch):
    sampler = s3.FixedBatchSizeBatchSampler(range(size), batch_size, True, seed)
    wrapper = s3.DistributedBatchSamplerWrapper(sampler, 1, 0)
    if epoch:
        wrapper.set_epoch(epoch)
    expected = torch_batches(size, batch_size, seed + epoch)
    for _ in range(2):
        assert len(sampler) == len(wrapper) == len(expected)
        assert list(wrapper) == list(expected)
        assert next(iter(sampler)) == next(iter(expected))


@given(st.lists(st.integers(0, 9), max_size=30), st.integers(1, 6), st.integers(0, 9))
def test_sorted_batches_are_slices_that_halve_for_long_samples(lengths, batch_size, limit):
    ranked = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    buckets = s3.SortedBucketingSampler(lengths, batch_size, limit)
    overlapping = s3.SortedSliceSampler(lengths, batch_size, limit)
    assert flat(buckets) == ranked
    assert sorted(batch[0] for batch in overlapping) == list(range(len(lengths)))
    for sampler in (buckets, overlapping):
        assert len(sampler) == len(list(iter(sampler)))
        for batch in sampler:
            size = max(batch_size // 2, 1) if lengths[batch[0]] > limit else batch_size
            assert batch == ranked[ranked.index(batch[0]) :][:size]


@pytest.mark.parametrize("labels", [[None, (1,), None], torch.tensor([7, 3, 7]), iter("bab")])
def test_any_hashable_labels_group(labels):
    assert list(s3.GroupSameItemSampler(labels)) == [[0, 2], [1]]


def test_balanced_batches_give_classes_equal_shares():
    sampler = s3.BalancedWeightedSampler(["rare"] + ["common"] * 9, 7, duplicate=300)
    batches = list(sampler)
    assert (len(sampler), len(batches), len(flat(batches))) == (429, 429, 3000)
    assert flat(batches).count(0) == pytest.approx(1500, abs=100)


@given(st.lists(st.integers(1, 5), max_size=9), st.integers(1, 9), st.booleans(), st.booleans())
def test_the_wrapper_evens_out_the_ranks_or_says_that_it_cannot(sizes, ranks, duplicates, uneven):
    samples = iter(range(total := sum(sizes)))
    batches = [[next(samples) for _ in range(size)] for size in sizes]
    wrappers = [
        s3.DistributedBatchSamplerWrapper(batches, ranks, rank, duplicates, uneven)
        for rank in range(ranks)
    ]
    steps = math.ceil(len(sizes) / ranks)
    lacking = max(steps * ranks - total, 0)
    if lacking and not (duplicates or uneven):
        with pytest.raises(ValueError, match="allow_uneven"):
            iter(wrappers[0])
        return
    shares = [list(iter(wrapper)) for wrapper in wrappers]
    assert list(map(len, shares)) == list(map(len, wrappers))
    assert sum(map(len, shares)) == steps * ranks - (0 if duplicates else lacking)
    assert all(flat(shares))
    assert set(flat(flat(shares))) == set(range(total))
    assert len(flat(flat(shares))) == total + (lacking if duplicates else 0)
    assert flat(batches) == list(range(total))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: len(s3.MaxTimestampBatchSampler([1, 9], 5)), ValueError, r"lengths\[1\] is 9,"),
        (lambda: s3.MaxTimestampBatchSampler([1, math.nan], 5), ValueError, r"lengths\[1\]"),
        (lambda: s3.MaxTimestampBatchSampler([1], math.nan), ValueError, "max_length"),
        (lambda: s3.MaxTimestampBatchSampler([1], 1, reduce_func="sum"), TypeError, "reduce_func"),
        (lambda: s3.SortedSliceSampler([1], 0), ValueError, "batch_size"),
        (lambda: s3.DistributedBatchSamplerWrapper([], 2), ValueError, "not distributed"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
