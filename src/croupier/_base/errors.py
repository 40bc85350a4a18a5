"""How croupier complains."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

_IS_QUIET = ContextVar("is_quiet", default=False)


class StateError(ValueError):
    """A saved state is damaged, has a newer format, or belongs to another plan."""

    __module__ = "croupier"


class CroupierWarning(UserWarning):
    """A call that works, but seldom does what was meant."""


@contextmanager
def quiet() -> Iterator[None]:
    """Silences `warn` in this thread. `warnings.catch_warnings` would touch the whole process."""
    token = _IS_QUIET.set(True)
    try:
        yield
    finally:
        _IS_QUIET.reset(token)


def warn(message: str) -> None:
    """Warns at the user's line, however deep in croupier the cause was found."""
    if _IS_QUIET.get():
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("croupier."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CroupierWarning, stacklevel=level)
