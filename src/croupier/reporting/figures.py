"""What a report holds."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from croupier._base.arrays import Numbers


@dataclass(frozen=True)
class Spread:
    """How many samples the batches hold."""

    min: int
    median: float
    mean: float
    max: int


@dataclass(frozen=True)
class Peak:
    """The first step and rank to reach the highest `value`."""

    step: int
    rank: int
    value: float


@dataclass(frozen=True)
class Exposure:
    """A label or a source, of `size` items, gets `draws` in the epoch: `passes` for each item."""

    name: Any
    size: int
    draws: int
    passes: float

    @staticmethod
    def of(name: Any, size: int, draws: int) -> Exposure:
        return Exposure(name, size, draws, draws / (size or 1))


@dataclass(frozen=True)
class Stage:
    """The items from one change of a plan to the next. `step` is the first to begin among them."""

    position: int
    step: int
    steps: int
    samples: int
    sources: list[Exposure]
    batch_size: int | None  # of `order.batch`
    skip: int  # the items left out just before


class Shares(NamedTuple):
    """A row of `draws` has each source's, from one of `steps` to the next."""

    steps: Numbers
    draws: Numbers


class Curves(NamedTuple):
    """What the plots need. The arrays hold evenly spaced batches or steps, not all."""

    sizes: Numbers
    longest: Numbers | None
    steps: Numbers
    slowest: Numbers


@dataclass(frozen=True, repr=False, kw_only=True)
class Figures:
    """docs/reports.md says what each means."""

    epoch: int
    world_size: int
    samples: int
    distinct: int | None = None
    batches: int | None = None
    steps: int
    batch_size: Spread | None = None
    padding: float | None = None
    fill: float | None = None
    waiting: float | None = None
    skipped: int | None = None
    dropped: int | None = None
    repeated: int | None = None
    mates_kept: float | None = None
    reads: float | None = None
    memory: int | None = None
    costliest: Peak | None = None
    longest: Peak | None = None
    largest: Peak | None = None
    labels: list[Exposure] | None
    sources: list[Exposure]
    stages: Sequence[Stage] = ()
    _curves: Curves | None = dataclasses.field(default=None, compare=False)
    _shares: Shares | None = dataclasses.field(default=None, compare=False)
