"""All that the command writes. Nothing here reads text as markup."""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer
from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from croupier._base.checks import printable
from croupier.reporting.tables import Grid

_UNLIMITED = 100_000  # the width of a file or a pipe
_GAP = 3  # between columns
_status = Console(stderr=True).status("")


def announce(stage: str) -> None:
    """Shows a terminal what is being done, until anything is said."""
    if _status.console.is_terminal:
        _status.start()
        _status.update(Text(stage), spinner="dots")  # naming the spinner draws it at once


def say(text: str, err: bool = False) -> None:
    """Plain and unwrapped, so that it can be copied."""
    _status.stop()
    typer.echo(text, err=err)


def say_json(value: Any) -> None:
    say(json.dumps(value, indent=2))


def say_figures(grid: Grid) -> None:
    _console().print(_table(grid, "right"), "")


def say_rows(grid: Grid) -> None:
    """A terminal gets the columns that fit it, since none is legible if all are squeezed in."""
    shown, hidden, room = [], [], _console().width
    most = max(room // 2, 16)
    for column in zip(*grid, strict=True):
        cells = [printable(cell, most) for cell in column]
        if (width := max(map(cell_len, cells))) <= room:
            shown.append(cells)
            room -= width + _GAP
        else:
            hidden.append(column[0])
    _console().print(_table([*map(list, zip(*shown, strict=True))], "left"))
    if hidden:
        say(f"\nNo room for {', '.join(hidden)}; a pipe or --json gets every column.")


@contextmanager
def attended() -> Iterator[None]:
    """Turns warnings and the errors of bad input into lines on stderr."""
    with warnings.catch_warnings(action="default", category=UserWarning):
        warnings.showwarning = lambda message, *_, **__: _complain("note", message)
        try:
            yield
        except BrokenPipeError:  # Typer ends quietly
            raise
        except (ValueError, OSError, ModuleNotFoundError, MemoryError) as error:
            _complain("error", error)
            raise typer.Exit(1) from None
        finally:
            _status.stop()


def _console() -> Console:
    _status.stop()
    return Console(width=None if sys.stdout.isatty() else _UNLIMITED)


def _table(grid: Grid, justify: JustifyMethod) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, title in enumerate(grid[0]):
        table.add_column(Text(title), justify=justify if place else "left", overflow="fold")
    for row in grid[1:]:
        table.add_row(*map(Text, row))
    return table


def _complain(kind: str, message: object) -> None:
    say(f"{kind}: {printable(message, None)}", err=True)
