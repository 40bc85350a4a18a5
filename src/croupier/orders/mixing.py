"""Mixtures of orders."""

from collections.abc import Iterable, Mapping
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks, exact, mixer, seeds
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.cache import LastEpoch
from croupier._base.call import Call, operation
from croupier._base.grouping import runs
from croupier._base.samples import Samples, require_entries
from croupier._base.seeds import Seed
from croupier.orders.numbering import require_one_numbering
from croupier.plans.order import OrderPlan
from croupier.public import Order, order_of

_Phases: TypeAlias = dict[int, Numbers]  # the weights from each of these epochs on


@operation
def mix(
    orders: Iterable[Order] | Mapping[str, Order],
    weights: ArrayLike | None = None,
    *,
    size: int | None = None,
    seed: Seed = 0,
    lengths: ArrayLike | None = None,
    phases: Mapping[int, ArrayLike] | None = None,
    replacement: bool = True,
) -> Order:
    """Draws from several orders, in exact shares. Shuffle the sources, not the mix.

    Each source runs through its own epochs and carries on across the mix's, so it repeats nothing
    before it has shown everything. In every prefix, each is within 3 draws of its share.

    Examples:
        >>> web, books = cr.parts([100, 10])
        >>> int((cr.mix([web, books], [3, 1], size=20).to_numpy() >= 100).sum())
        5

    Args:
        orders: The sources, in a list or in a dict by name. Weights may then go by name too.
        weights: Their shares, in any unit. Without them, an epoch holds every sample once.
        size: The draws in an epoch; by default the total length of the sources with a weight.
        seed: Decides where in each stretch a source's draw falls.
        lengths: Each sample's tokens or seconds, by index. The weights are then shares of those.
        phases: New weights from the start of an epoch on, as `{epoch: weights}`. It needs `size`.
        replacement: If false, an epoch holds every sample of the sources with a weight once. The
            shares hold until a source runs out, and the others then keep their ratio. It excludes
            `size` and `phases`.
    """
    names, labelled = checks.named("orders", orders)
    by_label = {label: order_of(label, order) for label, order in labelled.items()}
    sources = list(by_label.values())
    sizes = [source.size for source in sources]
    weights = None if weights is None else mixer.source_weights("weights", weights, sizes, names)
    size, seed = checks.optional_count("size", size), seeds.check_seed(seed)
    lengths = None if lengths is None else arrays.amounts("lengths", lengths)
    replacement = checks.flag("replacement", replacement)
    if not replacement and (size is not None or phases):
        raise ValueError(
            f"replacement=False excludes {'phases' if phases else 'size'}, since each epoch holds "
            "every sample once; use .cycle(size) for other epochs, and .then for new weights"
        )
    changes = _check_phases({} if phases is None else phases, sizes, names, size)
    options = {"size": size, "seed": seed, "lengths": lengths, "phases": changes or None}
    calls = [source.call for source in sources]
    call = Call(mix, calls, weights=weights, **options, replacement=replacement)
    call.names = names or ()
    natural = {0: np.array(sizes, np.int64)}
    given = changes if weights is None else {0: weights, **changes}
    if lengths is not None:
        means = _mean_lengths(by_label, np.any([*(natural | given).values()], axis=0), lengths)
        given = {epoch: exact.normalised(shares) / means for epoch, shares in given.items()}
    schedule = natural | given
    for shares in schedule.values():
        require_one_numbering(compress(sources, shares))
    size = mixer.default_size("size", size, sizes, schedule[0])
    if replacement:
        return Order(_Mix(call, sources, schedule, size))
    return Order(_Drain(call, sources, schedule[0], size))


def _check_phases(phases: object, sizes: list[int], names: list[str], size: int | None) -> _Phases:
    if not isinstance(phases, Mapping):
        raise TypeError(f"phases must be a dict, {{epoch: weights}}; got {checks.show(phases)}")
    if phases and size is None:
        raise ValueError(
            "phases needs size, so that the epochs keep their length when the weights change; "
            "to add a phase to a running mix, give size=len(old_mix)"
        )
    given = {checks.count("an epoch in phases", epoch): new for epoch, new in phases.items()}
    return {at: mixer.source_weights(f"phases[{at}]", given[at], sizes, names) for at in given}


def _mean_lengths(sources: dict[str, OrderPlan], is_used: Numbers, lengths: Numbers) -> Numbers:
    means = np.ones(len(sources))
    for place, (label, source) in compress(enumerate(sources.items()), is_used):
        for piece in source.samples():
            require_entries("lengths", len(lengths), piece)
        means[place] = source.mean(lengths)
        if not 1e-300 < means[place] < np.inf:
            raise ValueError(
                f"{label} has a mean length of {means[place]}, so it cannot have a share "
                "of the lengths; correct lengths, or give it weight 0"
            )
    return means


class _Blend(OrderPlan):
    """`shares` are the sources', in epoch 0 and in any later phases."""

    def __init__(
        self, call: Call, sources: list[OrderPlan], shares: list[Numbers], size: int, **facts: Any
    ) -> None:
        is_used = map(any, zip(*(each.tolist() for each in shares), strict=True))
        used = list(compress(sources, is_used if size else ()))
        self._used = sources if len(used) == len(sources) else used  # a run may hold thousands
        if call.names:
            facts["names"] = dict(zip(sources, call.names, strict=True))
        super().__init__(call, size, None, used, sources=sources, **facts)
        self._orders, self._shares = sources, shares[0]

    def samples(self) -> Samples:
        for source in self._used:
            yield from source.samples()

    def mean(self, by_sample: Numbers) -> float:
        places = np.flatnonzero(self._shares)
        means = [self._orders[place].mean(by_sample) for place in places]
        return exact.mean(np.array(means), self._shares[places])


class _Mix(mixer.Mixture, _Blend):
    def __init__(self, call: Call, sources: list[OrderPlan], phases: _Phases, size: int) -> None:
        is_one_pass_of_each = not {"weights", "size"} & call.options.keys()
        is_steady = all(source.facts.same_samples for source in sources)
        facts = {"same_samples": is_steady} if is_one_pass_of_each else {"repeats": True}
        super().__init__(call, sources, [*phases.values()], size, **facts)
        self._mix_by(mixer.Mixer(phases, size, call.option("seed")))

    def take(self, positions: Ints, epoch: int) -> Ints:
        result = np.empty_like(positions)
        for slots, source, draws in self.mixer.by_source(positions, epoch):
            result[slots] = self._orders[source].stream(draws)
        return result


class _Drain(_Blend):
    """Each epoch uses up that epoch of every source with a weight."""

    def __init__(self, call: Call, sources: list[OrderPlan], weights: Numbers, size: int) -> None:
        sizes = np.array([source.size for source in sources], np.int64) * (weights > 0)
        is_steady = all(sources[place].facts.same_samples for place in np.flatnonzero(weights))
        super().__init__(call, sources, [sizes], size, same_samples=is_steady)
        self._weights, self._sizes = weights, sizes
        self._trees = LastEpoch[_kernels.MixTree]()

    def _grow(self, epoch: int) -> _kernels.MixTree:
        key = seeds.key(self.call.option("seed"), "mix", epoch)
        return _kernels.MixTree(key, mixer.whole_weights(self._weights), self._sizes)

    def take(self, positions: Ints, epoch: int) -> Ints:
        result = np.empty_like(positions)
        if len(positions):
            slots, sources, draws = self._trees.get(epoch, self._grow).route(positions)
            for run in runs(sources):
                result[slots[run]] = self._orders[sources[run.start]].take(draws[run], epoch)
        return result

    def find(self, sample: int, epoch: int, positions: range) -> Iterable[int]:
        return mixer.find_in_sources(self, sample, epoch, positions, mixer.Mixer.find)

    def draws(self, epoch: int, dealt: range | Ints) -> Numbers:
        fits = (epoch + 1) * self.size < 2**63
        before: Numbers = self._sizes * (epoch if fits else float(epoch))
        if not len(dealt):
            return before
        tree = self._trees.get(epoch, self._grow)
        if isinstance(dealt, range):
            return before + tree.count(len(dealt))
        return before + np.bincount(tree.route(dealt)[1], minlength=len(before))
