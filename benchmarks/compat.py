"""Each drop-in beside its upstream: making the sampler, and reading one epoch from it."""

import importlib
import importlib.util
import sys
from functools import partial
from itertools import islice
from unittest.mock import patch

import numpy as np

from benchmarks.measure import Row, drain, seconds, standard_lengths
from croupier.compat import mindspore, mmpretrain, mxnet, s3prl

SIZE = 10**6


def rows():
    for system in (_mmpretrain, _s3prl, _mxnet, _mindspore):
        yield from system()


def _mmpretrain():
    engine = importlib.import_module("mmengine.dataset")
    pretrain = _import_alone("mmpretrain.datasets.samplers")
    race = partial(_race, "mmpretrain", mmpretrain, dataset=range(SIZE), seed=0)
    yield race(engine, "DefaultSampler")
    yield race(engine, "InfiniteSampler", read=partial(_read_first, SIZE))
    yield race(pretrain, "RepeatAugSampler")
    yield race(pretrain, "SequentialSampler", subsample_type="sequential")


def _s3prl():
    upstream = _import_alone("s3prl.dataio.sampler")
    race = partial(_race, "s3prl", s3prl, upstream)
    lengths = standard_lengths(SIZE).tolist()
    labels = [f"speaker {each}" for each in lengths]
    yield race("MaxTimestampBatchSampler", lengths, 16_384, True, target=10)
    yield race("MaxTimestampBatchSampler", lengths, 16_384, True, reduce_func=sum, note=", by sum")
    yield race("FixedBatchSizeBatchSampler", lengths, 32, True)
    yield race("GroupSameItemSampler", labels)
    yield race("BalancedWeightedSampler", labels, 32)
    yield race("SortedBucketingSampler", lengths, 32, 2000, True)
    # Upstream searches the list for each batch, so its whole epoch would take minutes.
    start = partial(_read_first, 1000)
    note = ", the first 1,000 batches of 10^5"
    yield race("SortedSliceSampler", lengths[: 10**5], 32, 2000, read=start, note=note)
    batches = list(s3prl.FixedBatchSizeBatchSampler(lengths, 32))
    yield race("DistributedBatchSamplerWrapper", batches, 8, 0)


def _mxnet():
    # MXNet re-exports names that NumPy has since removed. Its samplers use none of them.
    with patch.object(np, "__getattr__", partial(_or_placeholder, np.__getattr__)):
        gluon = importlib.import_module("mxnet.gluon.data")
        native = importlib.import_module("mxnet.gluon.data._internal").MXSampler
    race = partial(_race, "Gluon", mxnet, gluon)
    yield race("SequentialSampler", SIZE)
    yield race("RandomSampler", SIZE)
    yield race("FilterSampler", bool, range(SIZE))
    yield race("IntervalSampler", SIZE, 7)
    yield race("BatchSampler", range(SIZE), 256)
    for name in ("SequentialSampler", "RandomSampler"):
        theirs, ours = seconds(
            *(
                lambda make=make: drain(make(length=SIZE, batch_size=256))
                for make in (partial(native, name), getattr(mxnet.io, name))
            )
        )
        yield Row(f"MXNet C++ `{name}`", theirs / ours, "≥", 1)


def _mindspore():
    """Its samplers run only inside a dataset, so both sides are read through the same one.

    The dataset takes nearly all the time, so many short rounds tell more than one long one.
    """
    size = SIZE // 10
    upstream = importlib.import_module("mindspore.dataset")
    source = np.arange(size).reshape(-1, 1)
    chosen, weights = list(range(size)), standard_lengths(size).tolist()

    def read(sampler):
        if hasattr(sampler, "bind"):
            sampler = sampler.bind(size)
        dataset = upstream.GeneratorDataset(source, ["index"], sampler=sampler).batch(4096)
        drain(dataset.create_tuple_iterator(num_epochs=1, output_numpy=True))

    race = partial(_race, "MindSpore", mindspore, upstream, read=read, rounds=5)
    race = partial(race, note=", 10^5 in a `GeneratorDataset`")
    yield race("DistributedSampler", 1, 0)
    yield race("SequentialSampler")
    yield race("RandomSampler")
    yield race("SubsetSampler", chosen)
    yield race("SubsetRandomSampler", chosen)
    yield race("WeightedRandomSampler", weights)


def _race(system, ours, theirs, name, *args, read=drain, target=1, rounds=3, note="", **kwargs):
    def work(module):
        read(getattr(module, name)(*args, **kwargs))

    slow, fast = seconds(partial(work, theirs), partial(work, ours), rounds=rounds)
    return Row(f"{system} `{name}`{note}", slow / fast, "≥", target)


def _read_first(count, sampler):
    drain(islice(sampler, count))


def _import_alone(name):
    """Imports a module without running the packages above it, which need mmcv or torchaudio."""
    parts = name.split(".")
    for parent in (".".join(parts[:end]) for end in range(1, len(parts))):
        if parent not in sys.modules:
            sys.modules[parent] = importlib.util.module_from_spec(importlib.util.find_spec(parent))
    return importlib.import_module(name)


def _or_placeholder(look_up, name):
    try:
        return look_up(name)
    except AttributeError:
        if name.startswith("_"):
            raise
        return np.sum  # any documented function will do
