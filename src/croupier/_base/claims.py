"""Which data a plan was made for. Orders of token files and shards know it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from croupier._base import checks, errors


class Claim(NamedTuple):
    """What the indices from `start` to `stop` stand for, in values that JSON can hold."""

    start: int
    stop: int
    digest: str  # of the files in sequence; empty in a plan that 0.2 pickled
    count: int  # type: ignore[assignment]  # of the files
    paths: list[str] | None  # as given
    options: dict[str, Any]  # what else opens them again
    cut: dict[str, Any]  # how a corpus is cut into sequences

    @staticmethod
    def of(saved: dict[str, Any]) -> "Claim":
        claim, kinds = Claim(**saved), (int, int, str, int, list | None, dict, dict)
        if not all(map(isinstance, claim, kinds)):
            raise TypeError(f"files has {checks.show(saved)}, which is not as dumps wrote it")
        return claim

    def fits(self, other: "Claim") -> bool:
        is_same = self.digest == other.digest or not (self.digest and other.digest)
        return is_same and (self.start, self.stop, self.cut) == (other.start, other.stop, other.cut)

    def __str__(self) -> str:
        what = checks.show(self.paths) if self.paths else "data"
        return f"{self.stop - self.start:,} samples of {what} from index {self.start:,}"


class Claimed:
    """A dataset that can tell what its indices stand for."""

    __slots__ = ()

    def claims(self) -> list[Claim]:
        """One for each source."""
        raise NotImplementedError


def joined(groups: Sequence[Sequence[Claim]]) -> Sequence[Claim]:
    """Those of several plans, which must be of one dataset."""
    first = groups[0] if groups else ()
    if all(not group or group == first for group in groups):
        return first
    kept: list[Claim] = []
    ordered = sorted((each for group in groups for each in group), key=lambda each: each[:2])
    for claim in ordered:
        if kept and kept[-1].fits(claim):
            continue
        if kept and claim.start < min(kept[-1].stop, claim.stop):
            errors.refuse(
                f"these plans were made for different datasets: {_conflict(kept[-1], claim)}"
            )
        kept.append(claim)
    return kept


def require_dataset(claims: Iterable[Claim], dataset: object) -> None:
    if not isinstance(dataset, Claimed):
        return
    own = dataset.claims()
    by_range = {each[:2]: each for each in own}
    for claim in claims:
        other = by_range.get(claim[:2]) or next(
            (it for it in own if it.stop > claim.start), own[-1]
        )
        if not claim.fits(other):
            raise ValueError(f"the plan was made for another dataset: {_conflict(claim, other)}")


def _conflict(one: Claim, other: Claim) -> str:
    if one.digest == other.digest and one.cut.get("length") != other.cut.get("length"):
        return (
            f"sequences of {one.cut.get('length')} tokens, and of {other.cut.get('length')}, would "
            "repeat each other's; cut at the final length from the start, and split the rows of "
            "the early steps, as the manual's page on pretraining shows"
        )
    return (
        f"one has {one}, the other {other}, in other files or cut otherwise; make all orders from "
        "one dataset, and to add files, keep each source as it is and add them as a last one"
    )
