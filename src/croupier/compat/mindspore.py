"""The samplers of MindSpore 2.10. They need NumPy alone.

A sampler only describes its order: `sampler.bind(num_rows)` gives what a dataset takes. In each,
`num_samples` caps an epoch's length, unless it is `None` or 0.
"""

from __future__ import annotations

import copy
import inspect
import json
import numbers
import secrets
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike, Ints
from croupier._kernels import _legacy
from croupier.compat._shared import ints, raising, was_package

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
was_package(__name__, "_chains", "_samplers")


_UNSET = 5489  # what MindSpore reports while it has no seed
_MAX_SEED = 2**32 - 1
_seed: int | None = None


def set_seed(seed: int | None) -> None:
    """Seeds the samplers to come, and nothing else. With `None`, they follow MindSpore's seed."""
    global _seed
    _seed = checks.optional_count("seed", seed, most=_MAX_SEED)


def _global_seed() -> int | None:
    config = sys.modules.get("mindspore.dataset.core.config")
    if _seed is None and config and config.get_seed() != _UNSET:
        return int(config.get_seed())
    return _seed


class BuiltinSampler(ABC):
    """What all the samplers share. Each keeps its arguments in attributes of the same names."""

    def __init__(self, num_samples: int | None) -> None:
        self.num_samples = checks.optional_count("num_samples", num_samples, most=2**63 - 1)
        self.child_sampler: BuiltinSampler | None = None

    def add_child(self, sampler: BuiltinSampler | None) -> None:
        """Makes this sampler choose among what `sampler` gives, instead of among the rows."""
        if self.child_sampler:
            raise RuntimeError(f"{self!r} has a child already; add this one to get_child()")
        if not isinstance(sampler, BuiltinSampler | None):
            raise TypeError(
                f"sampler must come from croupier.compat.mindspore, got {checks.show(sampler)}; "
                "SubsetSampler takes a list of indices"
            )
        descendant = sampler
        while descendant:
            if descendant is self:
                raise ValueError(f"sampler is {sampler!r}, which would be a child of itself")
            descendant = descendant.child_sampler
        self.child_sampler = sampler

    def get_child(self) -> BuiltinSampler | None:
        return self.child_sampler

    def bind(self, num_rows: int) -> Epochs:
        """An iterable with a `len`, each pass over which is the next epoch of that many rows."""
        with raising(RuntimeError):  # as MindSpore does when a pipeline starts
            return Epochs(self, checks.count("num_rows", num_rows, least=1, most=checks.MAX_HELD))

    def to_json(self) -> dict[str, Any]:
        """`sampler_name`, the arguments, and any child in the list `child_sampler`."""
        child = {"child_sampler": [self.child_sampler.to_json()]} if self.child_sampler else {}
        return {"sampler_name": type(self).__name__, **self._arguments(), **child}

    def __repr__(self) -> str:
        parts = [f"{name}={checks.show(value)}" for name, value in self._arguments().items()]
        parts += [f"child_sampler={self.child_sampler!r}"] if self.child_sampler else []
        return f"{type(self).__name__}({', '.join(parts)})"

    def __iter__(self) -> NoReturn:
        # MindSpore would hide the message of a TypeError.
        raise RuntimeError(
            f"a {type(self).__name__} needs the number of rows; use sampler.bind(len(source))"
        )

    def _arguments(self) -> dict[str, Any]:
        names = inspect.signature(type(self)).parameters
        return {name: np.asarray(getattr(self, name)).tolist() for name in names}

    def _capped(self, available: int) -> int:
        return min(self.num_samples or available, available)

    @abstractmethod
    def _length(self, rows: int) -> int:
        """The length of an epoch. Raises a `ValueError` if the arguments do not fit the rows."""

    @abstractmethod
    def _draw(self, epochs: Epochs) -> Ints:
        """The positions of the epoch that begins."""


class Epochs:
    """What `bind` returns. It holds no generator, since MindSpore deep-copies it."""

    def __init__(self, sampler: BuiltinSampler, num_rows: int) -> None:
        self._sampler, self._seed = copy.copy(sampler), _global_seed()
        child = sampler.child_sampler
        self._child = Epochs(child, num_rows) if child else None
        self._rows = num_rows if self._child is None else len(self._child)
        if not self._rows:
            raise ValueError(f"{sampler!r} has nothing to choose from, since its child is empty")
        self._length = sampler._length(self._rows)
        self._epoch = 0
        self._order: Ints | None = None

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        """The next epoch. It begins at the first `next`, so an unused iterator changes nothing."""
        yield from ints(self._advance())

    def __repr__(self) -> str:
        return f"<{self._sampler!r}, with {self._length} samples, before epoch {self._epoch}>"

    def _advance(self) -> Ints:
        positions = self._sampler._draw(self)
        self._epoch += 1
        return positions if self._child is None else self._child._advance()[positions]

    def _engine(self, step: int = 0) -> NDArray[np.uint32]:
        """A fresh engine, `step` past the global seed. Without that seed, a random one."""
        return _legacy.mt19937(secrets.randbits(32) if self._seed is None else self._seed + step)

    def _reshuffle(self, engine: NDArray[np.uint32], size: int) -> Ints:
        """Shuffles the last epoch's permutation, not a sorted one."""
        last = np.arange(size, dtype=np.int64) if self._order is None else self._order
        self._order = _legacy.shuffled(engine, last)
        return self._order


class DistributedSampler(BuiltinSampler):
    """One shard of the rows, which the shards take in turn from the shard `offset` on.

    With -1, the first rows are repeated until all shards are equally long, if `even_dist`.
    `seed` stands in for the global seed, which is otherwise read now.
    """

    def __init__(
        self,
        num_shards: int,
        shard_id: int,
        shuffle: bool | str = True,
        num_samples: int | None = None,
        offset: int = -1,
        *,
        seed: int | None = None,
        even_dist: bool = True,
    ) -> None:
        super().__init__(num_samples)
        self.num_shards = checks.integer("num_shards", num_shards)
        self.shard_id = checks.integer("shard_id", shard_id)
        if isinstance(shuffle, str):
            shuffle = checks.choice("shuffle", shuffle, ("global", "false")) == "global"
        self.shuffle = checks.flag("shuffle", shuffle)
        self.offset = checks.integer("offset", offset)
        seed = _global_seed() if seed is None else checks.count("seed", seed, most=_MAX_SEED)
        self.seed = _UNSET if seed is None else seed
        self.even_dist = checks.flag("even_dist", even_dist)

    def _length(self, rows: int) -> int:
        checks.count("num_shards", self.num_shards, least=1)
        checks.count("shard_id", self.shard_id, most=self.num_shards - 1)
        checks.count("offset", self.offset, least=-1, most=self.num_shards)
        return len(self._turns(rows))

    def _turns(self, rows: int) -> range:
        padding = -rows % self.num_shards if self.even_dist and self.offset == -1 else 0
        first = (self.shard_id - max(self.offset, 0)) % self.num_shards
        return range(first, rows + padding, self.num_shards)[: self.num_samples or None]

    def _draw(self, epochs: Epochs) -> Ints:
        rows, turns = epochs._rows, self._turns(epochs._rows)
        positions = np.arange(turns.start, turns.stop, turns.step, dtype=np.int64) % rows
        if not self.shuffle:
            return positions
        return epochs._reshuffle(_legacy.mt19937(self.seed + 1 + epochs._epoch), rows)[positions]


class SequentialSampler(BuiltinSampler):
    """The rows from `start_index` on."""

    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.start_index = 0 if start_index is None else checks.integer("start_index", start_index)

    def _length(self, rows: int) -> int:
        return self._capped(rows - checks.count("start_index", self.start_index, most=rows - 1))

    def _draw(self, epochs: Epochs) -> Ints:
        return np.arange(self.start_index, self.start_index + len(epochs), dtype=np.int64)


class RandomSampler(BuiltinSampler):
    """A permutation in each epoch, or independent draws. `shuffle` can only be `GLOBAL`."""

    def __init__(
        self, replacement: bool = False, num_samples: int | None = None, shuffle: str = "global"
    ) -> None:
        super().__init__(num_samples)
        self.replacement = checks.flag("replacement", replacement)
        checks.choice("shuffle", shuffle, ("global",))
        self.shuffle = "global"

    def _length(self, rows: int) -> int:
        return self._capped(rows)

    def _draw(self, epochs: Epochs) -> Ints:
        engine = epochs._engine(epochs._epoch)
        if self.replacement:
            return _legacy.integers(engine, epochs._rows, len(epochs))
        return epochs._reshuffle(engine, epochs._rows)[: len(epochs)]


class SubsetSampler(BuiltinSampler):
    """These rows, in this order."""

    def __init__(self, indices: Iterable[int] | int, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        given = indices if hasattr(indices, "__iter__") else [indices]
        chosen = list(islice(given, self.num_samples or None))
        if set(map(type, chosen)) - {int, np.int32, np.int64}:
            chosen = [checks.integer(f"indices[{at}]", index) for at, index in enumerate(chosen)]
        self.indices = np.array(chosen, np.int64)

    def _length(self, rows: int) -> int:
        outside = (self.indices < 0) | (self.indices >= rows)
        arrays.refuse("indices", self.indices, outside, f"rows from 0 to {rows - 1}")
        return len(self.indices)

    def _draw(self, epochs: Epochs) -> Ints:
        return self.indices


class SubsetRandomSampler(SubsetSampler):
    """These rows, shuffled anew in each epoch. `num_samples` cuts them before the shuffle."""

    def _draw(self, epochs: Epochs) -> Ints:
        return self.indices[epochs._reshuffle(epochs._engine(), len(epochs))]


class WeightedRandomSampler(BuiltinSampler):
    """As many draws as there are rows. Without `replacement`, weights of 0 come last."""

    def __init__(
        self, weights: ArrayLike, num_samples: int | None = None, replacement: bool = True
    ) -> None:
        super().__init__(num_samples)
        given = np.asarray([weights] if isinstance(weights, numbers.Real) else weights)
        if given.ndim != 1 or given.dtype.kind not in "biuf":
            raise TypeError(f"weights must be a flat list of numbers, got {checks.show(weights)}")
        self.weights = given.astype(np.float64) + 0.0  # turns -0.0 into 0.0
        self.replacement = checks.flag("replacement", replacement)

    def _length(self, rows: int) -> int:
        arrays.amounts("weights", self.weights)
        checks.count("the length of weights", len(self.weights), least=1, most=rows)
        checks.positive("the sum of weights", exact.total(self.weights), most=1e308)
        draws = self._capped(rows)
        if draws > len(self.weights) and not self.replacement:
            raise ValueError(
                f"an epoch has {draws} draws, but there are only {len(self.weights)} weights; "
                "give at most that many as num_samples, or draw with replacement=True"
            )
        return draws

    def _draw(self, epochs: Epochs) -> Ints:
        engine, weights = epochs._engine(), self.weights
        if self.replacement:
            bounds = np.cumsum(weights / exact.total(weights))[:-1]
            return np.searchsorted(bounds, _legacy.uniforms(engine, len(epochs)))
        with np.errstate(divide="ignore", over="ignore"):
            times = -np.log(1 - _legacy.uniforms(engine, len(weights))) / weights
        return np.argsort(times, kind="stable")[: len(epochs)]


def from_json(description: Mapping[str, Any] | str) -> BuiltinSampler:
    """The sampler that `to_json` described, given the dict or its JSON text."""
    fields = json.loads(description) if isinstance(description, str) else description
    if not isinstance(fields, Mapping):
        raise TypeError(f"description must be a dict from to_json, got {checks.show(fields)}")
    arguments = dict(fields)
    kinds = [name for name in __all__ if name.endswith("Sampler")]
    kind = globals()[checks.choice("sampler_name", arguments.pop("sampler_name", None), kinds)]
    children = checks.listed("child_sampler", arguments.pop("child_sampler", None) or [])
    sampler: BuiltinSampler = kind(**arguments)
    for child in children:
        sampler.add_child(from_json(child))
    return sampler
