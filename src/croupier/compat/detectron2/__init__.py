"""The samplers of detectron2 0.6, with their datasets and seeding. They need torch."""

from croupier.compat.detectron2._datasets import DatasetFromList, ToIterableDataset
from croupier.compat.detectron2._samplers import (
    GroupedBatchSampler,
    InferenceSampler,
    RandomSubsetTrainingSampler,
    RepeatFactorTrainingSampler,
    TrainingSampler,
)
from croupier.compat.detectron2._seeding import seed_all_rng, worker_init_reset_seed

__all__ = [
    "DatasetFromList",
    "GroupedBatchSampler",
    "InferenceSampler",
    "RandomSubsetTrainingSampler",
    "RepeatFactorTrainingSampler",
    "ToIterableDataset",
    "TrainingSampler",
    "seed_all_rng",
    "worker_init_reset_seed",
]
