"""Where a sampler stands in one epoch."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from croupier._base.errors import warn
from croupier.sampler.deal import Deal


class Cursor:
    """A pass counts on the cursor that it began on. Loading, seeking and moving to another epoch
    each make a new cursor, so a pass left over from before cannot disturb them."""

    def __init__(self, epoch: int, start: int = 0, *, is_loaded: bool = False) -> None:
        self.epoch = epoch
        self.start = start  # where each pass begins, also the one after a break
        self.is_loaded = is_loaded  # from a state, and no pass has begun since
        self.deal: Deal | None = None
        self.rank = 0
        self.steps_done = 0
        self._pinned_at: int | None = None
        self._has_warned = False

    def begin(self, deal: Deal, rank: int) -> None:
        self.deal, self.rank, self.steps_done = deal, rank, 0
        self.is_loaded, self._pinned_at = False, None

    def steps(self) -> Iterator[Any]:
        """The steps of the pass that has begun."""
        return chain.from_iterable(self.deal.blocks(self.rank) if self.deal else ())

    def pin(self) -> None:
        """Notes that the user asked for this epoch by number. The next step undoes it."""
        self._pinned_at = self.steps_done

    def warn_of_replacement(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"this pass began before set_epoch, seek or load_state_dict moved the sampler, so "
                f"it carries on in epoch {self.epoch}, uncounted; start a new pass after moving it"
            )

    @property
    def is_pinned(self) -> bool:
        return self._pinned_at == self.steps_done

    @property
    def is_complete(self) -> bool:
        return self.deal is not None and self.steps_done >= self.deal.steps_of(self.rank)

    @property
    def position(self) -> int:
        return self.deal.position_after(self.steps_done, self.rank) if self.deal else self.start
