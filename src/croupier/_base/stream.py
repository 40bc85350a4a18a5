"""A plan's epochs laid end to end."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from croupier._base import checks, errors
from croupier._base.arrays import Ints
from croupier._base.facts import Facts
from croupier._base.table import Part, Table

_PATIENCE = 1000  # empty epochs in a row after which a stream is taken to have ended
_MOST_COUNTED = 10**7


class Epochs(Protocol):
    """A plan, or a stage of one."""

    facts: Facts  # `same_length` is from the stream's second epoch on

    def length(self, epoch: int) -> int: ...
    def table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table: ...
    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]: ...


def epochs_of(source: Epochs, draws: int) -> float:
    """How many epochs of so many draws the stream of `source` can fill. It must fill one."""
    if not draws or source.facts.epochs == math.inf:
        return math.inf
    if not (epochs := int(source.facts.epochs) * source.length(0) // draws):
        errors.refuse(
            f"{draws:,} draws would take {checks.brief(source)} past the 2**22 epochs that a token "
            "stream has; draw fewer, as cr.cap_weights does"
        )
    return epochs or 1


class Stream:
    """Numbers the items from the start of epoch `first` on. Threads may share it."""

    def __init__(self, plan: Epochs, first: int = 0) -> None:
        self._plan, self._first = plan, first
        self._ends = [0]  # of the epochs counted so far

    def locate(self, draw: int) -> tuple[int, int]:
        """The epoch and the position of an item."""
        if (later := draw - self._plan.length(self._first)) < 0:
            return self._first, draw
        if self._plan.facts.same_length and (length := self._plan.length(self._first + 1)):
            epochs, position = divmod(later, length)
            return self._first + 1 + epochs, position
        ends = self._ends
        while ends[(counted := len(ends)) - 1] <= draw:
            if counted > _PATIENCE and ends[counted - 1] == ends[counted - 1 - _PATIENCE]:
                raise ValueError(
                    f"{self._plan!r} has no batch in {_PATIENCE} epochs in a row, "
                    "so it cannot be cycled or mixed that far"
                )
            if counted > _PATIENCE and (draw // ends[-1] - 1) * counted > _MOST_COUNTED:
                raise ValueError(
                    f"batch {draw:,} of {checks.brief(self._plan)} lies more than 10**7 epochs "
                    "ahead, and each would have to be planned to count its batches"
                )
            end = ends[counted - 1] + self._plan.length(self._first + counted - 1)
            ends[counted : counted + 1] = [end]  # two threads must not both append it
        epochs = bisect_right(ends, draw) - 1
        return self._first + epochs, draw - ends[epochs]

    def after(self, count: int) -> tuple[int, int]:
        """Where the first `count` items end. It plans no epoch beyond them."""
        epoch, position = self.locate(count - 1) if count else (self._first, -1)
        return epoch, position + 1

    def find(self, sample: int, draws: range, start: int = 0) -> Iterator[int]:
        """Those of these items that hold the sample, counting from item `start`."""
        draw = draws.start
        while draw < draws.stop:
            epoch, position = self.locate(start + draw)
            positions = range(self._plan.length(epoch))[position : position + draws.stop - draw]
            found = [draw - position + at for at in self._plan.find(sample, epoch, positions)]
            yield from found
            if not (found or position) and self._plan.facts.same_samples and epoch > self._first:
                return  # no later epoch has it
            draw += len(positions)

    def table(self, draws: Ints, start: int = 0, part: Part | None = None) -> Table:
        """These items, counting from item `start`."""
        slots = np.argsort(draws, kind="stable")
        draws, parts, done = draws[slots], [], 0
        while done < len(draws):
            epoch, position = self.locate(start + int(draws[done]))
            last = min(int(draws[done]) - position + self._plan.length(epoch) - 1, int(draws[-1]))
            run = slice(done, int(np.searchsorted(draws, last, side="right")))
            positions = draws[run] - draws[done] + position
            parts.append((slots[run], self._plan.table(positions, epoch, part)))
            done = run.stop
        return Table.merge(parts)
