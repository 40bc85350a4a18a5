"""A file with a row for each sample. A sample's index is its row, counted from 0."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from croupier._base import checks
from croupier._base.errors import warn
from croupier.cli import formats
from croupier.cli.database import Column, Database

_FEWEST_SUMMED = 3


class Manifest:
    """`wanted` names the columns that will be asked for, which tells a header from a sample."""

    def __init__(
        self,
        path: str | PathLike[str],
        format: str | None,
        wanted: Sequence[str] = (),
        *,
        header: bool = True,
    ) -> None:
        if not Path(path).is_file():
            raise FileNotFoundError(
                f"{path} is not a file; give a manifest, or a pattern for several"
            )
        self._database = Database(Path(path))
        self._columns = formats.read(self._database, format, wanted, checks.flag("header", header))
        self.names = [column.name for column in self._columns]
        [(self.size,)] = self._database.run("SELECT count(*) FROM samples")
        if not self.size:
            raise self._database.fault("it has no samples")

    @property
    def length_name(self) -> str | None:
        """The column of lengths, if only one can be meant."""
        if len(self.names) == 1 or self.names == ["id", "value"]:
            return self.names[-1]
        return next((column.name for column in self._columns if column.is_length), None)

    def lengths(self, name: str) -> NDArray[np.float64]:
        column = self._column(name)
        if column.type in ("DOUBLE", "FLOAT") or column.type.endswith(("INT", "INTEGER")):
            lengths = self._numbers(column.sql)
        else:
            lengths = self._parse(column)
        if not (lengths.min() >= 0 and lengths.max() < np.inf):
            is_bad = ~np.isfinite(lengths) | (lengths < 0)
            self._refuse(column, is_bad, "a length must be a plain number, 0 or more")
        if (
            len(lengths) > _FEWEST_SUMMED
            and abs(lengths[:-1].sum() - lengths[-1]) < lengths[-1] / 1e6
        ):
            warn(f"the last {column.name!r} is the sum of the others; if it is a total, delete it")
        return lengths

    def labels(self, name: str) -> NDArray[Any]:
        column = self._column(name)
        text = f"trim({column.text})"
        if column.may_keep_quotes:
            text = rf"""regexp_replace({text}, '^"(.*)"$', '\1')"""
        is_empty = self._database.array(f"coalesce({text}, '') = ''")
        self._refuse(column, is_empty, "each sample needs a label")
        # As text, 10 would sort before 9, and the plan would differ from that of the same ints.
        is_int = f"coalesce(TRY_CAST({text} AS BIGINT)::VARCHAR = {text}, false)"
        if self._database.array(is_int).all():
            return self._database.array(f"{text}::BIGINT")
        labels = self._database.array(text)
        _note_twins(labels)
        return labels

    def rows(self, samples: Sequence[int]) -> dict[int, dict[str, Any]]:
        """These rows' cells, by row and column."""
        found = self._database.run(f"""
            SELECT row, {", ".join(f"to_json({column.sql})" for column in self._columns)}
            FROM (SELECT row_number() OVER () - 1 AS row, * FROM samples LIMIT {max(samples) + 1})
            WHERE row IN ({", ".join(map(str, samples))})
        """)
        keys = [
            f"{name}_{i}" if name in self.names[:i] else name for i, name in enumerate(self.names)
        ]
        return {
            row: {
                name: json.loads(cell or "null", parse_constant=str)  # JSON proper has no NaN
                for name, cell in zip(keys, cells, strict=True)
            }
            for row, *cells in found
        }

    def _column(self, name: str) -> Column:
        key = name.strip().casefold()
        alike = [each for each in self._columns if each.name.strip().casefold() == key]
        found = [each for each in alike if each.name == name] or alike
        if len(found) != 1:
            raise self._database.fault(
                f"{'several columns are' if found else 'no column is'} named {name!r}; "
                f"the columns are {', '.join(map(repr, self.names))}"
            )
        return found[0]

    def _parse(self, column: Column) -> NDArray[np.float64]:
        """Numbers written as text, with decimal points or else with decimal commas."""
        text = f"""trim({column.text}, ' "')"""
        lengths = self._numbers(text)
        if column.may_group_by_points and self._matches(text, r"\d{1,3}|[1-9]\d{0,2}\.\d{3}").all():
            rule = "beside semicolons that point may mark thousands, so separate cells with commas"
            self._refuse(column, self._matches(text, r".*\..*"), rule)
        if not np.isnan(lengths).any():
            return lengths
        has_comma = self._matches(text, r"\d+,\d+")
        may_be_thousands = self._matches(text, r"[1-9]\d{0,2}(,\d{3})+")
        if (has_comma & ~may_be_thousands).any() and not self._matches(text, r".*\..*").any():
            return self._numbers(f"replace({text}, ',', '.')")
        rule = "that comma may mark decimals or thousands, so write all lengths without commas"
        self._refuse(column, has_comma | may_be_thousands, rule)
        return lengths

    def _numbers(self, expression: str) -> NDArray[np.float64]:
        return self._database.array(f"coalesce(TRY_CAST({expression} AS DOUBLE), 'nan'::DOUBLE)")

    def _matches(self, text: str, pattern: str) -> NDArray[np.bool_]:
        return self._database.array(f"coalesce(regexp_full_match({text}, '{pattern}'), false)")

    def _refuse(self, column: Column, is_bad: NDArray[np.bool_], rule: str) -> None:
        if is_bad.any():
            row, count = int(is_bad.argmax()), int(is_bad.sum())
            query = f"SELECT {column.text} FROM samples LIMIT 1 OFFSET {row}"
            [(cell,)] = self._database.run(query)
            rule = next(
                (hint for like, hint in column.hints if re.fullmatch(like, cell or "")), rule
            )
            others = f", the first of {count:,} such" if count > 1 else ""
            raise self._database.fault(
                f"{column.name!r} is {checks.show(cell) if cell else 'empty'} in row {row} "
                f"(samples count from 0){others}; {rule}"
            )


def _note_twins(labels: NDArray[Any]) -> None:
    """An accent may be part of its letter or follow it, and no table shows which."""
    forms = Counter(unicodedata.normalize("NFC", label) for label in set(labels))
    if twins := sorted(form for form, count in forms.items() if count > 1):
        warn(
            f"the label {checks.show(twins[0])} comes in several Unicode forms, which count as "
            "different labels; normalize the file, as to NFC"
        )
