"""The samplers of MXNet's Gluon, with the C++ ones in `io`. They need NumPy alone."""

from croupier.compat.mxnet import io
from croupier.compat.mxnet._gluon import (
    BatchSampler,
    FilterSampler,
    IntervalSampler,
    RandomSampler,
    SequentialSampler,
)
from croupier.compat.mxnet.io import seed

__all__ = [
    "BatchSampler",
    "FilterSampler",
    "IntervalSampler",
    "RandomSampler",
    "SequentialSampler",
    "io",
    "seed",
]
