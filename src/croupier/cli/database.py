"""A DuckDB connection for reading one file."""

import glob
import re
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
from numpy.typing import NDArray

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "preserve_insertion_order": True,  # a sample's index is its row
}


class Column(NamedTuple):
    name: str
    sql: str  # its value in a row of the relation `samples`
    type: str = "VARCHAR"
    may_group_by_points: bool = False  # as where semicolons separate the cells
    may_keep_quotes: bool = False  # as in TSV, where the reader takes them for text

    @property
    def text(self) -> str:
        return f"({self.sql} ->> '$')" if self.type == "JSON" else f"({self.sql})::VARCHAR"


class Database:
    def __init__(self, path: Path) -> None:
        self.path, self.is_gzipped = path, path.suffix.lower() == ".gz"
        # Absolute, so that it is no URL; and a folder named key=value must add no column.
        self.file = f"{literal(glob.escape(str(path.absolute())))}, hive_partitioning = false"
        self.text_file = f"{self.file}, compression = '{'gzip' if self.is_gzipped else 'none'}'"
        self.connection = duckdb.connect(config=_SETTINGS)
        self.run("SET enable_progress_bar = false")

    def run(self, query: str) -> list[tuple[Any, ...]]:
        try:
            return self.connection.execute(query).fetchall()
        except duckdb.Error as error:
            raise self._unreadable(error) from None

    def array(self, expression: str) -> NDArray[Any]:
        """Its value for each sample."""
        try:
            result = self.connection.execute(f"SELECT {expression} AS value FROM samples")
            return np.asarray(result.fetchnumpy()["value"])
        except duckdb.Error as error:
            raise self._unreadable(error) from None

    def fault(self, message: str) -> ValueError:
        return ValueError(f"{self.path}: {message}")

    def _unreadable(self, error: duckdb.Error) -> ValueError:
        # The rest of DuckDB's message is about options that the user cannot set.
        cause = str(error).partition("Error: ")[2].partition("\n")[0].rstrip(". ")
        cause = re.sub(r' in file ".*", at byte \d+ in', " near", cause)  # it may be one off
        if "sniffing" in cause or "CSV" in cause:
            cause = "it has an unclosed quote, mixed line ends, or text that is not UTF-8"
        return self.fault(f"{cause or error}; mend the file, or check --format")


def literal(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))
