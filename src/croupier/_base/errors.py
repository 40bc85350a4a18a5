"""How croupier complains."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

_IS_REPLAY = ContextVar("is_replay", default=False)


class StateError(ValueError):
    """A saved state is damaged, has a newer format, or belongs to another plan."""

    __module__ = "croupier"


class CroupierWarning(UserWarning):
    """Samples are left out, as the user asked."""


@contextmanager
def replaying() -> Iterator[None]:
    """A call that was once accepted stays so: in this thread, `refuse` and `warn` do nothing."""
    token = _IS_REPLAY.set(True)
    try:
        yield
    finally:
        _IS_REPLAY.reset(token)


def refuse(message: str) -> None:
    """For a plan that can be made, but seldom holds the samples that were meant."""
    if not _IS_REPLAY.get():
        raise ValueError(message)


def warn(message: str) -> None:
    """Warns at the user's line, however deep in croupier the cause was found."""
    if _IS_REPLAY.get():
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("croupier."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CroupierWarning, stacklevel=level)
