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
from torch.utils.data import StackDataset, Subset, default_collate, get_worker_info

from croupier._base import seeds
from croupier.frameworks._blocks import shards_in


class Draw(NamedTuple):
    epoch: int
    position: int  # of the plan's item
    seed: int | None


# A rank's step: its epoch, number and indices, the deal's `positions` and `copies` for it, and any
# rows of shards. A named tuple would take several times as long to send to a worker.
Job = tuple[int, int, Any, Sequence[int], list[list[int]], dict[int, Any] | None]
_drawing: ContextVar[Callable[[], Draw] | None] = ContextVar("drawing", default=None)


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
        if (rows := job[5]) and (view := shards_in(self.dataset)):
            with view[0].holding(rows):
                return self[*job[:5], None]
        if self.seed is None or get_worker_info():
            return self._step(job)
        with generators_kept():
            return self._step(job)

    def _step(self, job: Job) -> Any:
        epoch, step, indices = job[:3]
        outer = _drawing.set(None)
        try:
            if isinstance(indices, int):
                return self._collated(self._read(job, [indices], 0, False)[0])
            if isinstance(indices[0], int):
                return self._collated(self._read(job, indices, 0, self._reads_many))
            rows = (self._read(job, row, at, self._reads_many) for at, row in enumerate(indices))
            return [self._collated(row) for row in rows] if self.nests else self._collated([*rows])
        except Exception as error:
            error.add_note(f"in step {step} of epoch {epoch}, of the samples {indices}")
            if isinstance(error, StopIteration):  # which would pass for the epoch's end
                raise RuntimeError(f"StopIteration {', '.join(error.__notes__)}") from error
            raise
        finally:
            _drawing.reset(outer)

    def _read(self, job: Job, row: list[int], number: int, at_once: bool) -> Any:
        epoch, _, indices, positions, copies, _ = job
        dataset, left = self.dataset, iter(row)
        if row is not indices or len(positions) == 1:  # the row is cut from one item
            positions = [positions[number % len(positions)]] * len(row)
        own: list[int] = []
        if self.seed is not None:
            draws = map("draw {} {} {}".format, positions, row, copies[number])
            own = [seeds.key(self.seed, draw, epoch) >> 1 for draw in draws]

        def draw() -> Draw:
            at = len(row) - length_hint(left) - 1  # thus an unseeded sample costs nothing more
            return Draw(epoch, positions[at], own[at] if own else None)

        _drawing.set(draw)
        if at_once:
            return dataset.__getitems__(_seeded(row, own[-1]) if own else row)
        try:
            return [dataset[index] for index in (map(_seeded, left, own) if own else left)]
        except Exception as error:
            error.add_note(f"in dataset[{row[-length_hint(left) - 1]}]")
            raise

    def _collated(self, samples: Any) -> Any:
        if self.seed is not None:
            _seeded(samples, seeds.key(current_draw().seed or 0, "collate") >> 1)
        return self.collate(samples)


def stacked(items: list[Any]) -> Any:
    """`default_collate` for token sequences, but quicker. A worker's fills shared memory."""
    if get_worker_info():
        return default_collate(items)
    return {key: torch.from_numpy(np.array([item[key] for item in items])) for key in items[0]}


def _seeded(argument: Any, seed: int) -> Any:
    """Sets the generators for a call with it."""
    random.seed(seed)
    np.random.seed(seed >> 31)  # torch has the same algorithm, and takes the low 32 bits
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
    is_loop = owner is StackDataset or hasattr(type(dataset), "holding")
    return not is_loop and bool(vars(owner).get("__getitems__"))
