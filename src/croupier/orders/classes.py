"""Evening out rare and common classes."""

from collections.abc import Iterable

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks, exact, seeds
from croupier._base.arrays import ArrayLike, Codes, Ints, NDArray, Numbers
from croupier._base.call import Call, operation
from croupier._base.grouping import run_offsets
from croupier._base.mixer import Mixer
from croupier._base.samples import Samples
from croupier._base.seeds import Seed
from croupier.plans.order import OrderPlan
from croupier.public import Order

_MAX_POWER = 16  # keeps any count to that power within a float


@operation
def balanced(
    labels: ArrayLike, *, power: float = 0.0, size: int | None = None, seed: Seed = 0
) -> Order:
    """A mix of the shuffled classes, whose shares follow `count ** power`.

    Examples:
        >>> labels = np.array(["cat"] * 9 + ["lynx"])
        >>> int((labels[cr.balanced(labels).to_numpy()] == "lynx").sum())
        5

    Args:
        labels: Each sample's class, as numbers or strings.
        power: 0 gives all classes equal shares, 1 their natural ones, 0.5 square-root sampling.
        size: The draws in an epoch; by default as many as there are labels.
        seed: An int or a tuple of ints, the same on all ranks.
    """
    classes = Classes(labels)
    power = checks.number("power", power, least=-_MAX_POWER, most=_MAX_POWER)
    size, seed = checks.optional_count("size", size), seeds.check_seed(seed)
    call = Call(balanced, classes.codes, power=power, size=size, seed=seed)
    if size and not len(classes.codes):
        raise ValueError(f"size is {size}, but labels is empty, so nothing can be drawn")
    size = len(classes.codes) if size is None else size
    return Order(_Balanced(call, classes, power, size, seed))


def repeat_factors(
    categories: Iterable[ArrayLike], threshold: float, *, power: float = 0.5
) -> NDArray[np.float64]:
    """How often to show each sample, by its rarest category. Pass the result to `repeated`.

    The factor is `max(1, (threshold / frequency) ** power)`, and 1 for a sample with no category
    (Gupta, Dollár and Girshick, "LVIS", 2019).

    Examples:
        >>> cr.repeat_factors([{"a"}, set(), {"a"}, {"b"}], 1).round(3)
        array([1.414, 1.   , 1.414, 2.   ])

    Args:
        categories: For each sample, a list or set of its categories, as numbers or strings.
        threshold: Categories in a smaller fraction of the samples than this are repeated.
        power: How strongly; 1 would bring them all up to the threshold.
    """
    threshold = checks.positive("threshold", threshold, most=1)
    power = checks.positive("power", power, most=_MAX_POWER)
    sizes, kinds, codes = _flatten(categories)
    owners = np.repeat(np.arange(len(sizes), dtype=np.int64), sizes)
    pairs = np.sort(owners * kinds + codes)  # a category counts once in each sample
    counts = np.bincount(pairs[run_offsets(pairs)[:-1]] % max(kinds, 1), minlength=kinds)
    distinct, of_category = arrays.encode(counts)
    by_count = exact.powers(threshold / (distinct / max(len(sizes), 1)), power)
    factors = np.ones(len(sizes))
    np.maximum.at(factors, owners, by_count[of_category][codes])
    return factors


def _flatten(categories: Iterable[ArrayLike]) -> tuple[Ints, int, Codes]:
    """How many categories each sample lists, how many there are, and their codes end to end."""
    rows = []
    for sample, row in enumerate(checks.listed("categories", _plain(categories))):
        row = _plain(row)
        if isinstance(row, str | bytes) or not isinstance(row, Iterable):
            raise TypeError(
                f"categories[{sample}] is {checks.show(row)}, but each sample needs a list or set "
                "of categories; write [category] for one and [] for none"
            )
        rows.append(list(row))
    try:
        distinct, codes = arrays.labels("categories", [value for row in rows for value in row])
    except (TypeError, ValueError):
        for sample, row in enumerate(rows):  # to name the sample, and not a place in the flat list
            arrays.labels(f"categories[{sample}]", row)
        raise TypeError("categories must be all strings or all numbers, but has both") from None
    return np.array([len(row) for row in rows], np.int64), len(distinct), codes


def _plain(values: ArrayLike) -> ArrayLike:
    """Arrow and torch iterate over scalars of their own, so have them make a list."""
    convert = getattr(values, "to_pylist", None) or getattr(values, "tolist", None)
    return convert() if convert else values


class Classes:
    """The samples of each class, in flat arrays."""

    def __init__(self, labels: ArrayLike) -> None:
        distinct, self.codes = arrays.labels("labels", labels)
        self.members, self.sizes = _kernels.group(self.codes, len(distinct))
        self.offsets = exact.offsets_of(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def samples(self, classes: Ints, places: Ints) -> Ints:
        return np.asarray(self.members[self.offsets[classes] + places], np.int64)


class _Balanced(OrderPlan):
    """A mix whose sources are the classes, each a deck that is reshuffled when it runs out."""

    def __init__(self, call: Call, classes: Classes, power: float, size: int, seed: Seed) -> None:
        super().__init__(call, size, repeats=True, bound=len(classes.codes))
        distinct, of_class = arrays.encode(classes.sizes)
        self._classes, self._weights = classes, exact.powers(distinct, power)[of_class]
        self._mixer = Mixer({0: self._weights}, size, seed)
        self._key = seeds.key(seed, "balanced")

    def take(self, positions: Ints, epoch: int) -> Ints:
        slots, classes, draws = self._mixer.route(positions, epoch)
        places = _kernels.draw_cards(self._key, classes, self._classes.sizes[classes], draws)
        result = np.empty_like(positions)
        result[slots] = self._classes.samples(classes, places)
        return result

    def samples(self) -> Samples:
        yield range(self.facts.bound if self.size else 0)

    def mean(self, by_sample: Numbers) -> float:
        per_sample = (self._weights / self._classes.sizes)[self._classes.codes]
        return exact.mean(by_sample[: self.facts.bound], per_sample)
