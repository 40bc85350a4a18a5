"""Imports that only an extra provides."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def from_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}; install it with: pip install 'croupier[{extra}]'",
            name=error.name,
        ) from None
