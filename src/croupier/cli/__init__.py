"""The command `croupier`, and the manifest readers that its Python lines call.

They need the extra `cli`.
"""

import sys
from collections.abc import Sequence
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from croupier.reporting.extras import from_extra

__all__ = ["main", "read_labels", "read_lengths"]

_Paths: TypeAlias = str | PathLike[str] | Sequence[str | PathLike[str]]


def main() -> None:
    """Runs the command with the arguments in `sys.argv`."""
    try:
        with from_extra("cli"):
            from croupier.cli.commands import app
        app(prog_name="croupier")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:  # Typer sees only those that come once it runs
        sys.exit(130)


def read_lengths(
    path: _Paths, column: str, *, format: str | None = None, header: bool = True
) -> NDArray[np.float64]:
    """A manifest's column of lengths, as `--length` reads it.

    Args:
        path: The manifest, a pattern for several in sorted order, or a list of either.
        column: The column's name, in any letter case.
        format: What `--format` takes; by default the file's name settles it.
        header: False for a CSV or TSV that begins with a sample, as `--no-header` says.

    Raises:
        ValueError: The file is unclear, or a length is empty, negative or not a number.
    """
    lengths: NDArray[np.float64] = _read(path, format, header, lengths=[column]).lengths[0]
    return lengths


def read_labels(
    path: _Paths, column: str, *, format: str | None = None, header: bool = True
) -> NDArray[Any]:
    """A manifest's column of labels, as `--balance-by` reads it: ints if all are, or else strings.

    The arguments are those of `read_lengths`.
    """
    labels: NDArray[Any] = _read(path, format, header, labels=column).labels
    return labels


def _read(path: _Paths, format: str | None, header: bool, **columns: Any) -> Any:
    if not (paths := [path] if isinstance(path, str | PathLike) else list(path)):
        raise ValueError("path is an empty list; give at least one manifest")
    with from_extra("cli"):
        from croupier.manifests.files import Files

        return Files(paths, format, header, **columns)
