"""Ways to use a sampler that work, but silently repeat or lose samples."""

import os
import sys

from croupier._base.errors import warn

_MOST_RESTARTS = 4  # of one epoch in a row, before it looks like a mistake


class Misuse:
    """Is told what a sampler does, and warns once of each kind."""

    def __init__(self) -> None:
        self.process = os.getpid()  # that made the sampler
        self.restarts = 0
        self.peek = 1  # the steps that one look at a batch takes
        self._warned: set[str] = set()

    def begins_pass(self) -> None:
        data = sys.modules.get("torch.utils.data")
        if self.process != os.getpid() and data and data.get_worker_info():
            self._warn(
                "this sampler was made in another process, but runs in a loader's worker, so every "
                "worker repeats the same samples and the state never moves; give the DataLoader a "
                "dataset that takes an index, and batch_sampler=sampler"
            )

    def restarts_epoch(self) -> None:
        self.restarts += 1
        if self.restarts == _MOST_RESTARTS:
            self._warn(
                "pass after pass is broken off, and each begins the same epoch again, so the same "
                "samples keep coming; loop over sampler.epochs(stop), call set_epoch, or make the "
                "epochs as short as the passes with plan.cycle(size)"
            )

    def counts_other_steps(self, epoch: int, start: int) -> None:
        self._warn(
            f"this job took up epoch {epoch} at position {start:,}, between two of its own steps, "
            "but step and seek count those of an uninterrupted epoch; to go back to a step of this "
            "run, load the state that was saved there"
        )

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)
