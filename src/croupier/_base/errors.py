"""How croupier complains."""

import sys
import warnings
from types import FrameType


class StateError(ValueError):
    """A saved state is damaged, has a newer format, or belongs to another plan."""

    __module__ = "croupier"


class CroupierWarning(UserWarning):
    """A call that works, but seldom does what was meant."""


def warn(message: str) -> None:
    """Warns at the user's line, however deep in croupier the cause was found."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("croupier."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CroupierWarning, stacklevel=level)
