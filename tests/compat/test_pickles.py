"""Drop-ins that 0.2 pickled, when their modules had other names."""

import gzip
import pickle
from itertools import islice
from pathlib import Path

from croupier.compat import detectron2, mindspore, mmpretrain, mxnet, s3prl


def samplers():
    """`pickles.gz` holds this list, from 0.2."""
    mindspore.set_seed(None)  # the manual's examples set both
    mxnet.seed(None)
    lengths, parent = [3, 1, 4, 1, 5], mindspore.DistributedSampler(2, 1)
    parent.add_child(mindspore.SubsetSampler([4, 2, 0, 1]))
    training = detectron2.TrainingSampler(5, seed=1)
    return [
        parent.bind(5),
        mmpretrain.RepeatAugSampler(range(5), seed=1),
        mxnet.io.RandomSampler(5, batch_size=2, seed=1),
        detectron2.ToIterableDataset(detectron2.DatasetFromList(lengths), training),
        detectron2.RandomSubsetTrainingSampler(9, 0.5, True, 1, 2),
        s3prl.GroupSameItemSampler(lengths),
        s3prl.SortedSliceSampler(lengths, 2),
        s3prl.MaxTimestampBatchSampler(lengths, 8, True),
        s3prl.DistributedBatchSamplerWrapper(s3prl.FixedBatchSizeBatchSampler(lengths, 1), 1, 0),
    ]


def test_they_open_and_give_the_same_samples():
    saved = pickle.loads(gzip.decompress(Path(__file__).with_name("pickles.gz").read_bytes()))
    for old, new in zip(saved, samplers(), strict=True):
        assert type(old) is type(new)
        assert list(islice(old, 9)) == list(islice(new, 9)) != []
