"""The six samplers. `num_samples` caps an epoch's length in each; `None` and 0 mean no cap."""

import json
import numbers
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from croupier._base import arrays, checks, exact
from croupier._base.arrays import ArrayLike, Ints
from croupier._kernels import _legacy
from croupier.compat.mindspore._chains import BuiltinSampler, Epochs
from croupier.compat.mindspore._seeding import MAX_SEED, UNSET, global_seed


class DistributedSampler(BuiltinSampler):
    """One shard of the rows.

    Examples:
        >>> list(DistributedSampler(3, 2, shuffle=False).bind(7))
        [2, 5, 1]

    Args:
        num_shards: The number of shards, which take the rows in turn.
        shard_id: This one, from 0.
        shuffle: A bool, or MindSpore's `Shuffle.GLOBAL` or `Shuffle.FALSE`.
        num_samples: The most for each shard.
        offset: The shard that gets the first row. With one, no row is repeated; with -1, the first
            rows are repeated so that all shards are equally long.
        seed: Stands in for the global seed, which is otherwise read now.
        even_dist: If false, an `offset` of -1 counts as 0.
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
        seed = global_seed() if seed is None else checks.count("seed", seed, most=MAX_SEED)
        self.seed = UNSET if seed is None else seed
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
    """A new permutation in each epoch, or with `replacement` independent draws.

    `shuffle` can only be MindSpore's `Shuffle.GLOBAL`, which equals `"global"`.
    """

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
    """Draws in proportion to the weights of the first rows, as many as there are rows in all.

    As in MindSpore, every epoch has the same draws once a seed is set, and without `replacement`
    a weight of 0 is drawn when no other is left.
    """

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


_BY_NAME: dict[str, type[BuiltinSampler]] = {
    kind.__name__: kind
    for kind in (
        DistributedSampler,
        RandomSampler,
        SequentialSampler,
        SubsetRandomSampler,
        SubsetSampler,
        WeightedRandomSampler,
    )
}


def from_json(description: Mapping[str, Any] | str) -> BuiltinSampler:
    """The sampler that `to_json` described, given the dict or its JSON text.

    Examples:
        >>> from_json(SequentialSampler(2).to_json())
        SequentialSampler(start_index=2, num_samples=None)
    """
    fields = json.loads(description) if isinstance(description, str) else description
    if not isinstance(fields, Mapping):
        raise TypeError(f"description must be a dict from to_json, got {checks.show(fields)}")
    arguments = dict(fields)
    name = checks.choice("sampler_name", arguments.pop("sampler_name", None), list(_BY_NAME))
    children = checks.listed("child_sampler", arguments.pop("child_sampler", None) or [])
    sampler = _BY_NAME[name](**arguments)
    for child in children:
        sampler.add_child(from_json(child))
    return sampler
