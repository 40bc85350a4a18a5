"""Raising the type of error that upstream raises, since its users may be catching that."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def raising(kind: type[Exception]) -> Iterator[None]:
    """Turns a check's `ValueError` into `kind`, with the same message."""
    try:
        yield
    except ValueError as error:
        raise kind(str(error)) from None
