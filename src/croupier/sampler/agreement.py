"""Ranks compare notes through their process group's store, with no wait."""

import os
import sys
from collections import Counter
from hashlib import sha256
from typing import Any

from croupier._base import checks
from croupier.changes.stage import Place
from croupier.changes.timeline import Timeline
from croupier.sampler.ranks import Seat

_MOST_NOTES = 64
_MADE = Counter[str]()


class Agreement:
    """A rank notes each plan and place that it trains from. One may be ahead or look by itself, so
    two agree while the latest note of either is among the other's."""

    def __init__(self) -> None:
        # A sampler is known on other ranks by the lines that made it, and by its number there.
        frame, lines = sys._getframe(), []
        while caller := frame.f_back:
            lines.append((caller.f_code.co_name, caller.f_lineno))
            frame = caller
        site = sha256(repr(lines).encode()).hexdigest()[:16]
        _MADE[site] += 1
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
        self._key = f"croupier/{attempt}/{site}/{_MADE[site]}"
        self._notes: list[list[Any]] = []
        self._count = 0

    @property
    def has_notes(self) -> bool:
        return bool(self._notes)

    def check(self, seat: Seat, plan: Timeline, place: Place | None = None) -> None:
        """Notes the place, if any, and compares with both neighbours."""
        import json  # which `import croupier` does without

        if place and [note := [plan.call.fingerprint, *place]] != self._notes[-1:]:
            self._notes, self._count = [*self._notes[1 - _MOST_NOTES :], note], self._count + 1
        made = [maker.digests[0] for maker in plan.base.facts.makers]
        base = f"{checks.brief(plan.base)} ({' '.join([plan.base.call.fingerprint, *made])})"
        store = sys.modules["torch.distributed"].distributed_c10d._get_default_store()
        store.set(f"{self._key}/{seat.rank}", json.dumps([base, self._count, self._notes]))
        for rank in {(seat.rank + side) % seat.world_size for side in (-1, 1)}:
            if store.check([key := f"{self._key}/{rank}"]):
                self._compare(base, rank, *json.loads(store.get(key)))

    def _compare(self, base: str, rank: int, other: str, count: int, notes: list[Any]) -> None:
        if base.rpartition("(")[2] != other.rpartition("(")[2]:
            raise RuntimeError(
                f"ranks disagree on the plan: this one has {base}, but rank {rank} has {other}; "
                "give every rank the same seed and data"
            )
        ours = self._notes
        if not (ours and notes) or abs(count - self._count) >= _MOST_NOTES:
            return
        if ours[-1] not in notes and notes[-1] not in ours:
            (plan, *here), (theirs, *there) = ours[-1], notes[-1]
            changes = "" if plan == theirs else ", and with other changes"
            raise RuntimeError(
                f"ranks disagree: this one goes on from (epoch, position) {Place(*here)[:]}, but "
                f"rank {rank} from {Place(*there)[:]}{changes}; call load_state_dict, set_epoch, "
                "seek and replan alike on every rank"
            )
