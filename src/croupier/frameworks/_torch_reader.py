"""Reading one step from a dataset, in any process, with a seed for each draw."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import StackDataset, Subset, get_worker_info

from croupier._base import seeds


class Draw(NamedTuple):
    epoch: int
    position: int  # of the plan's item
    seed: int | None


class Job(NamedTuple):
    """One step of one rank. `Deal` explains the last two."""

    epoch: int
    step: int
    indices: Any
    positions: Sequence[int]
    copies: list[list[int]]


_drawing: ContextVar[Callable[..., Draw] | None] = ContextVar("drawing", default=None)


def current_draw() -> Draw:
    """Within `dataset[index]` under a `Loader`: the `epoch`, the `position` of the item in the
    plan, and the draw's `seed`, which has 63 bits. It serves for generators of your own."""
    if not (draw := _drawing.get()):
        raise RuntimeError("no sample is being drawn; call it in a dataset that a Loader reads")
    return draw()


@dataclass
class Reader:
    """The dataset that torch sees: its key is a `Job`, and its item is what the loader yields."""

    dataset: Any
    collate: Callable[[Any], Any]
    seed: seeds.Seed | None
    nests: bool  # each of a step's batches is collated by itself
    worker_init_fn: Callable[[int], None] | None

    def __post_init__(self) -> None:
        self._reads_many = _reads_many(self.dataset)

    def start_worker(self, worker: int) -> None:
        object.__setattr__(get_worker_info(), "dataset", self.dataset)
        if self.worker_init_fn:
            self.worker_init_fn(worker)

    def __getitem__(self, job: Job) -> Any:
        if self.seed is None or get_worker_info():
            return self._step(job)
        with generators_kept():
            return self._step(job)

    def _step(self, job: Job) -> Any:
        indices, outer = job.indices, _drawing.set(None)
        try:
            if isinstance(indices, int):
                return self._collated(self._read(job, [indices], 0, False)[0])
            if isinstance(indices[0], int):
                return self._collated(self._read(job, indices, 0, self._reads_many))
            rows = (self._read(job, row, at, self._reads_many) for at, row in enumerate(indices))
            return [self._collated(row) for row in rows] if self.nests else self._collated([*rows])
        except Exception as error:
            error.add_note(f"in step {job.step} of epoch {job.epoch}, of the samples {indices}")
            if isinstance(error, StopIteration):  # which would pass for the epoch's end
                raise RuntimeError(f"StopIteration {', '.join(error.__notes__)}") from error
            raise
        finally:
            _drawing.reset(outer)

    def _read(self, job: Job, row: list[int], number: int, at_once: bool) -> Any:
        """The iterator knows which sample is being read, so an unseeded one costs nothing more."""
        dataset, left = self.dataset, iter(row)

        def draw(purpose: str = "sample") -> Draw:
            at = len(row) - length_hint(left) - 1
            position = job.positions[(at if row is job.indices else number) % len(job.positions)]
            if self.seed is None:
                return Draw(job.epoch, position, None)
            purpose = f"{purpose} {position} {row[at]} {job.copies[number][at]}"
            return Draw(job.epoch, position, seeds.key(self.seed, purpose, job.epoch) >> 1)

        _drawing.set(draw)
        if at_once:
            return dataset.__getitems__(self._seeded(row))
        try:
            return [dataset[at] for at in (left if self.seed is None else map(self._seeded, left))]
        except Exception as error:
            error.add_note(f"in dataset[{row[-length_hint(left) - 1]}]")
            raise

    def _collated(self, samples: Any) -> Any:
        return self.collate(self._seeded(samples, "collate"))

    def _seeded(self, argument: Any, purpose: str = "sample") -> Any:
        """Sets the generators for a call with it. torch's and NumPy's are one algorithm, and take
        32 bits each, so they get different ones."""
        if self.seed is not None:
            seed = _drawing.get()(purpose).seed  # type: ignore[misc]
            assert seed is not None
            random.seed(seed)
            np.random.seed(seed >> 31)
            torch.default_generator.manual_seed(seed)
        return argument


@contextmanager
def generators_kept() -> Iterator[None]:
    states = random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def _reads_many(dataset: Any) -> bool:
    """Not where `__getitems__` is only a loop, or is inherited by a class that reads its own way,
    since each draw would lose its seed."""
    owner = next(c for c in type(dataset).__mro__ if {"__getitem__", "__getitems__"} & {*vars(c)})
    if owner is Subset:
        return _reads_many(dataset.dataset)
    return owner is not StackDataset and bool(vars(owner).get("__getitems__"))
