"""The batch samplers of s3prl 0.4. They need torch. `seed + epoch` decides each order."""

from croupier.compat.s3prl._by_label import BalancedWeightedSampler, GroupSameItemSampler
from croupier.compat.s3prl._by_length import (
    MaxTimestampBatchSampler,
    SortedBucketingSampler,
    SortedSliceSampler,
)
from croupier.compat.s3prl._distributed import DistributedBatchSamplerWrapper
from croupier.compat.s3prl._fixed_size import FixedBatchSizeBatchSampler

__all__ = [
    "BalancedWeightedSampler",
    "DistributedBatchSamplerWrapper",
    "FixedBatchSizeBatchSampler",
    "GroupSameItemSampler",
    "MaxTimestampBatchSampler",
    "SortedBucketingSampler",
    "SortedSliceSampler",
]
