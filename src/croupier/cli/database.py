"""A DuckDB connection for reading one file."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
from numpy.typing import NDArray

from croupier.cli.text import Text, is_gzipped, survey

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "preserve_insertion_order": True,  # a sample's index is its row
}
_LEAST_ROOM, _MOST_ROOM = 2**24, 2**30  # in bytes, for one row


class Column(NamedTuple):
    name: str
    sql: str  # its value in a row of the relation `samples`
    type: str = "VARCHAR"
    may_group_by_points: bool = False  # as where semicolons separate the cells
    may_keep_quotes: bool = False  # as in TSV, where the reader takes them for text
    is_length: bool = False  # so that --length may be left out
    hints: tuple[tuple[str, str], ...] = ()  # a pattern for a refused cell, and what to do about it

    @property
    def text(self) -> str:
        return f"({self.sql} ->> '$')" if self.type == "JSON" else f"({self.sql})::VARCHAR"


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        # Absolute, so that it is no URL; and a folder named key=value must add no column.
        self.file = f"{literal(glob.escape(str(path.absolute())))}, hive_partitioning = false"
        self.connection = duckdb.connect(config=_SETTINGS)
        self.run("SET enable_progress_bar = false")

    @cached_property
    def text(self) -> Text:
        return survey(self.path)

    def csv_file(self) -> str:
        """The first arguments of `read_csv`, which drops a line beyond its buffer silently."""
        if self.text.longest > _MOST_ROOM:
            raise self.fault("it has a line of 1 GiB or more; shorten it, or check --format")
        room = max(self.text.longest, _LEAST_ROOM)
        return f"{self._text_file()}, max_line_size = {room}, buffer_size = {2 * room}"

    def json_records(self, layout: str) -> str:
        """A relation with a row for each record. The whole file may be one, unless it is lines."""
        largest = self.text.longest if layout == "newline_delimited" else self.text.size
        return f"""read_json_objects(
            {self._text_file()}, format = '{layout}',
            maximum_object_size = {min(max(largest, _LEAST_ROOM), _MOST_ROOM)}
        )"""

    def run(self, query: str) -> list[tuple[Any, ...]]:
        with self._plain_errors():
            return self.connection.execute(query).fetchall()

    def array(self, expression: str) -> NDArray[Any]:
        """Its value for each sample."""
        with self._plain_errors():
            result = self.connection.execute(f"SELECT {expression} AS value FROM samples")
            return np.asarray(result.fetchnumpy()["value"])

    def fault(self, message: str) -> ValueError:
        return ValueError(f"{self.path}: {message}")

    def _text_file(self) -> str:
        return f"{self.file}, compression = '{'gzip' if is_gzipped(self.path) else 'none'}'"

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            raise self._unreadable(error) from None
        except RuntimeError as error:
            if str(error) != "Query interrupted":  # all that DuckDB leaves of a Ctrl-C
                raise
            self.connection.interrupt()  # its threads are still at work
            raise KeyboardInterrupt from None

    def _unreadable(self, error: duckdb.Error) -> ValueError:
        # The rest of DuckDB's message is about options that the user cannot set.
        cause = str(error).partition("Error: ")[2]
        cause = re.split("\n| Try ", cause)[0].rstrip(". ")
        cause = re.sub(r' in file ".*", at byte \d+ in', " near", cause)  # it may be one off
        if "Maximum line size" in str(error):
            cause = "it has an unclosed quote, or a quoted cell of over 16 MiB"
        elif "sniffing" in cause or "CSV" in cause:
            cause = "it has an unclosed quote, mixed line ends, or text that is not UTF-8"
        return self.fault(f"{cause or error}; mend the file, or check --format")


def literal(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))
