"""Mixtures of orders."""

from collections.abc import Iterable, Mapping
from itertools import compress

import numpy as np

from croupier._base import arrays, checks, exact, seeds
from croupier._base.arrays import ArrayLike, Numbers
from croupier._base.call import Call, operation
from croupier._base.mixer import default_size, source_weights
from croupier._base.samples import require_entries
from croupier._base.seeds import Seed
from croupier.orders.blending import Drain, Mix
from croupier.orders.numbering import require_one_numbering
from croupier.plans.order import OrderPlan
from croupier.public import Order, order_of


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
    weights = None if weights is None else source_weights("weights", weights, sizes, names)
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
    size = default_size("size", size, sizes, schedule[0])
    if replacement:
        return Order(Mix(call, sources, schedule, size, seed))
    return Order(Drain(call, sources, schedule[0], size, seed))


def _check_phases(
    phases: object, sizes: list[int], names: list[str], size: int | None
) -> dict[int, Numbers]:
    if not isinstance(phases, Mapping):
        raise TypeError(f"phases must be a dict, {{epoch: weights}}; got {checks.show(phases)}")
    if phases and size is None:
        raise ValueError(
            "phases needs size, so that the epochs keep their length when the weights change; "
            "to add a phase to a running mix, give size=len(old_mix)"
        )
    given = {checks.count("an epoch in phases", epoch): new for epoch, new in phases.items()}
    return {at: source_weights(f"phases[{at}]", new, sizes, names) for at, new in given.items()}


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
