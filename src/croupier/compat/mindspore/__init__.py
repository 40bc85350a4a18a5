"""The samplers of MindSpore 2.10. They need NumPy alone.

A sampler only describes its order. `sampler.bind(num_rows)` gives what a dataset takes.
"""

from croupier.compat.mindspore._samplers import (
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    SubsetSampler,
    WeightedRandomSampler,
    from_json,
)
from croupier.compat.mindspore._seeding import set_seed

__all__ = [
    "DistributedSampler",
    "RandomSampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "SubsetSampler",
    "WeightedRandomSampler",
    "from_json",
    "set_seed",
]
