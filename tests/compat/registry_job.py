"""One rank of a job that builds the samplers from configs. Each rank's NumPy seed is its own."""

import json
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import torch.distributed as dist
from mmengine.dataset import DefaultSampler
from mmengine.registry import DATA_SAMPLERS
from torch.utils.data import DataLoader

from croupier.compat import detectron2, mmpretrain, s3prl

CONFIGS = [
    {"type": "DefaultSampler"},
    {"type": "InfiniteSampler"},
    {"type": "RepeatAugSampler", "num_repeats": 2},
    {"type": "SequentialSampler", "subsample_type": "sequential"},
]

dist.init_process_group("gloo")
rank, dataset = dist.get_rank(), list(range(10))
mmpretrain.register()
mmpretrain.register()  # a second call is harmless

results, modules = {}, set()
for config in CONFIGS:
    np.random.seed(rank)
    sampler = DATA_SAMPLERS.build(config, default_args={"dataset": dataset, "seed": None})
    modules.add(type(sampler).__module__)
    results[config["type"]] = list(islice(DataLoader(dataset, None, sampler=sampler), 5))

np.random.seed(rank)
results["mmengine's own"] = list(DefaultSampler(dataset))
results["detectron2"] = list(islice(detectron2.TrainingSampler(10), 5))
results["s3prl"] = list(s3prl.DistributedBatchSamplerWrapper([[0, 1, 2]]))
Path(sys.argv[1], f"{rank}.json").write_text(json.dumps({**results, "modules": list(modules)}))
dist.destroy_process_group()
