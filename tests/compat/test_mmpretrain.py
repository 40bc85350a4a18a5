import json
from itertools import islice
from pathlib import Path

import mmengine.dataset
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from croupier.compat import mmpretrain as mm
from tests import launch
from tests.compat import vectors
from tests.compat.vectors import as_rank, on_ranks

sizes, worlds, seeds = st.integers(1, 60), st.integers(1, 9), st.integers(-5, 2**40)


def make(case):
    return getattr(mm, case["class"])(dataset=range(case["size"]), **case["args"])


def corrected(case):
    size, name = case["size"], case["class"]
    if name == "InfiniteSampler":
        if not size:
            return vectors.fails("ValueError", "init")
        stream = iter(mmengine.dataset.InfiniteSampler(range(size), **case["args"]))
        return {"epochs": [list(islice(stream, case["take"])) for _ in range(2)], "len": size}
    if name == "RepeatAugSampler":
        return {"epochs": [[0]], "len": 1}
    run = np.array_split(np.arange(size), case["world_size"])[case["rank"]].tolist()
    return {"epochs": [run], "len": len(run)}


@pytest.mark.filterwarnings("ignore:with shuffle=False")
def test_the_recorded_cases(shared):
    vectors.check(shared, "mmpretrain", make, corrected)


@given(sizes, st.booleans(), seeds, st.integers(0, 3))
def test_the_orders_are_those_of_mmengine(size, shuffle, seed, epoch):
    for name in ("DefaultSampler", "InfiniteSampler"):
        pair = [getattr(each, name)(range(size), shuffle, seed) for each in (mm, mmengine.dataset)]
        for sampler in pair:
            sampler.set_epoch(epoch)
        assert list(islice(pair[0], 150)) == list(islice(pair[1], 150))


@given(st.integers(0, 60), worlds, st.booleans(), st.sampled_from(["default", "sequential"]))
def test_the_ranks_share_every_sample(size, world_size, round_up, subsample_type):
    samplers = on_ranks(
        world_size,
        lambda: mm.SequentialSampler(subsample_type, dataset=range(size), round_up=round_up),
    )
    shares = [list(iter(sampler)) for sampler in samplers]
    assert list(map(len, shares)) == list(map(len, samplers))
    total = -(-size // world_size) * world_size if round_up else size
    padded = [position % size for position in range(total)]
    if subsample_type == "default":
        assert shares == [padded[rank::world_size] for rank in range(world_size)]
    else:
        assert [index for share in shares for index in share] == padded


@given(sizes, worlds, st.integers(1, 4), seeds)
def test_repeats_go_to_neighbouring_ranks(size, world_size, repeats, seed):
    order = list(mm.DefaultSampler(range(size), seed=seed))
    shares = on_ranks(
        world_size, lambda: list(mm.RepeatAugSampler(range(size), True, repeats, seed))
    )
    dealt = [index for step in zip(*shares, strict=True) for index in step]
    assert size <= len(dealt) < size + world_size
    assert dealt == [order[position // repeats % size] for position in range(len(dealt))]


@given(st.integers(1, 12), worlds, seeds)
def test_an_endless_stream_is_strided_and_survives_its_iterators(size, world_size, seed):
    whole = list(islice(mm.InfiniteSampler(range(size), seed=seed), 10 * world_size))
    for rank, each in enumerate(
        on_ranks(world_size, lambda: mm.InfiniteSampler(range(size), True, seed))
    ):
        assert [next(iter(each)) for _ in range(10)] == whole[rank::world_size]


def test_ranks_without_a_group_still_agree_on_a_seed():
    shares = on_ranks(2, lambda: list(mm.DefaultSampler(range(40))))
    assert sorted(shares[0] + shares[1]) == list(range(40))


def test_repeating_without_a_shuffle_warns_of_the_samples_never_seen():
    with as_rank(0, 2), pytest.warns(UserWarning, match="first 1/3"):
        mm.RepeatAugSampler(range(9), shuffle=False)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mm.DefaultSampler(10), TypeError, "dataset must have a len"),
        (lambda: mm.DefaultSampler([0], seed=1.5), TypeError, "seed must be an int"),
        (lambda: mm.RepeatAugSampler([0], num_repeats=0), ValueError, "num_repeats"),
        (lambda: mm.InfiniteSampler([]), ValueError, "length of dataset"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_config_builds_them_on_two_ranks(tmp_path):
    launch.run(2, Path(__file__).with_name("registry_job.py"), tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    for rank in (first, second):
        assert rank["modules"] == [mm.__name__]
        assert rank["DefaultSampler"] == rank["mmengine's own"]
    assert sorted(first["DefaultSampler"] + second["DefaultSampler"]) == list(range(10))
    assert sorted(first["InfiniteSampler"] + second["InfiniteSampler"]) == list(range(10))
    assert first["RepeatAugSampler"] == second["RepeatAugSampler"]
    assert first["SequentialSampler"] + second["SequentialSampler"] == list(range(10))
    assert sorted(first["detectron2"] + second["detectron2"]) == list(range(10))
    assert (first["s3prl"], second["s3prl"]) == ([[0]], [[1, 2]])
