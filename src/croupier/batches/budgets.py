"""What padded batches and packs share: a limit for each column of lengths, and oversize samples."""

import numpy as np
from numpy.typing import NDArray

from croupier._base import arrays
from croupier._base.arrays import ArrayLike, Codes, Ints, Numbers
from croupier._base.errors import warn
from croupier._base.facts import Limit
from croupier._base.samples import Samples, drawn, in_chunks
from croupier.batches.sorting import ClassBatcher


def check_columns(lengths: ArrayLike, limit: str, count: int) -> Numbers:
    """A row of lengths for each sample, to go with the `count` entries of the argument `limit`."""
    columns = arrays.amounts("lengths", lengths, ndim=2)
    if not count or (len(columns) and columns.shape[1] != count):
        raise ValueError(
            f"lengths has shape {columns.shape}, but {limit} has {count} entries; give a row for "
            f"each sample and a {limit} for each column, as np.column_stack makes"
        )
    return columns


def refined(coarse: Codes, fine: Codes, count: int) -> tuple[Codes, int]:
    """Numbers the pairs of codes that occur, from the least. `fine` is below `count`."""
    distinct, codes = arrays.encode(coarse.astype(np.int64) * count + fine)
    return codes, len(distinct)


class BudgetBatcher(ClassBatcher):
    """Batches under a limit that a sample can exceed by itself."""

    _looked_up = "lengths"
    _columns: Numbers  # a row of lengths for each sample
    _budgets: Numbers  # the limit for each column
    _limit_name: str  # the argument that they stand for

    def _tightest(self) -> Limit:
        is_single = len(self._budgets) == 1
        tightest = 0 if is_single else np.argmax(self._columns.sum(0, float) / self._budgets)
        return Limit(self._columns[:, tightest], self._budgets[tightest].item())

    def _check_oversize(self, is_oversize: NDArray[np.bool_]) -> None:
        self._oversize = self.call.option("oversize")
        self._too_long = np.flatnonzero(
            is_oversize & drawn(self.inner.samples(), "lengths", len(self._codes))
        )
        has_more = np.count_nonzero(is_oversize) > len(self._too_long)
        self._unforeseen = arrays.shared(is_oversize) if has_more else None
        self._complain(self._too_long)

    def _above(self, sample: int, column: int, link: str = "") -> str:
        place = f"{sample}, {column}" if len(self._budgets) > 1 else sample
        length, most = self._columns[sample, column], str(self._budgets[column]).removesuffix(".0")
        return f"lengths[{place}] is {length}, {link}above the {self._limit_name} of {most}"

    def _remedy(self) -> str:
        return f"raise the {self._limit_name}"

    def _complain(self, samples: Ints) -> None:
        if not len(samples) or self._oversize == "alone":
            return
        column = int((self._columns[samples[0]] > self._budgets).argmax())
        cause, remedy = self._above(int(samples[0]), column), self._remedy()
        others = f", as are {len(samples) - 1:,} more" if len(samples) > 1 else ""
        if self._oversize == "error":
            raise ValueError(f"{cause}{others}; {remedy}, or pass oversize='skip' or 'alone'")
        warn(f"{cause}{others}; skipping {len(samples):,}, which the plan's .skipped lists")

    def _codes_of(self, items: Ints) -> Codes:
        # Only a user's function can bring up a sample that construction did not see.
        if self._unforeseen is not None:
            for chunk in arrays.chunks(len(items)):
                found = items[chunk][self._unforeseen[items[chunk]]]
                if len(found) and len(new := np.setdiff1d(found, self._too_long)):
                    self._complain(new)
                    self._too_long = np.union1d(self._too_long, new)
        return super()._codes_of(items)

    @property
    def skipped(self) -> list[int]:
        return self._too_long.tolist() if self._oversize == "skip" else []

    def samples(self) -> Samples:
        if self._oversize != "skip" or not len(self._too_long):
            return self.inner.samples()
        return (at[~np.isin(at, self._too_long)] for at in in_chunks(self.inner.samples()))
