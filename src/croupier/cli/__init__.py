"""The command `croupier`, and the manifest readers that its Python lines call.

They need the extra `cli`.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from croupier._files.store import Paths, check_paths
from croupier.reporting.extras import from_extra

__all__ = ["main", "read_labels", "read_lengths"]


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
    path: Paths, column: str, *, format: str | None = None, header: bool = True
) -> NDArray[np.float64]:
    """A manifest's column of lengths, as `--length` reads it.

    `path` may be a pattern, or a list. `format` is `--format`, and `header=False` is `--no-header`.
    An unclear file, or a length that is empty, negative or no number, raises a `ValueError`.
    """
    return np.asarray(_read(path, format, header, lengths=[column]).lengths[0])


def read_labels(
    path: Paths, column: str, *, format: str | None = None, header: bool = True
) -> NDArray[Any]:
    """The same for labels, as `--balance-by` reads them: ints if all are, or else strings."""
    return np.asarray(_read(path, format, header, labels=column).labels)


def _read(path: Paths, format: str | None, header: bool, **columns: Any) -> Any:
    with from_extra("cli"):
        from croupier.manifests.files import Files

        return Files(check_paths("path", path), format, header, **columns)
