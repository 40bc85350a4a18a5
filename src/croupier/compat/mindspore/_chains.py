"""What all the samplers share: a child, a description, and epochs over a number of rows."""

from __future__ import annotations

import copy
import inspect
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from croupier._base import checks
from croupier._base.arrays import Ints
from croupier._base.checks import MAX_HELD
from croupier._kernels import _legacy
from croupier.compat._errors import raising
from croupier.compat._reading import ints
from croupier.compat.mindspore._seeding import global_seed


class BuiltinSampler(ABC):
    """A subclass keeps each argument in an attribute of the same name."""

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
            return Epochs(self, checks.count("num_rows", num_rows, least=1, most=MAX_HELD))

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
        values = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        return {
            name: value.tolist() if isinstance(value, np.ndarray) else value
            for name, value in values.items()
        }

    def _capped(self, available: int) -> int:
        return min(self.num_samples or available, available)

    @abstractmethod
    def _length(self, rows: int) -> int:
        """The length of an epoch. Raises a `ValueError` if the arguments do not fit the rows."""

    @abstractmethod
    def _draw(self, epochs: Epochs) -> Ints:
        """The positions of the epoch that begins."""


class Epochs:
    """A sampler bound to its rows. It holds no generator, since MindSpore deep-copies it."""

    def __init__(self, sampler: BuiltinSampler, num_rows: int) -> None:
        self._sampler, self._seed = copy.copy(sampler), global_seed()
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
