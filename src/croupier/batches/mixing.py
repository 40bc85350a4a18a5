"""Mixtures of whole batches."""

from collections.abc import Iterable, Mapping
from itertools import compress, starmap

import numpy as np

from croupier._base import checks, seeds
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.call import Call, operation
from croupier._base.mixer import Mixer, Mixture, default_size, source_weights
from croupier._base.samples import Samples
from croupier._base.seeds import Seed
from croupier._base.table import Part, Table
from croupier.orders.numbering import require_one_numbering
from croupier.plans.batches import BatchPlan
from croupier.public import Batches, batches_of


@operation
def mix_batches(
    plans: Iterable[Batches] | Mapping[str, Batches],
    weights: ArrayLike | None = None,
    *,
    num_batches: int | None = None,
    seed: Seed = 0,
) -> Batches:
    """`mix` for whole batches: each batch comes from one source, in exact shares.

    Args:
        plans: The sources, in a list or in a dict by name. Each runs through its own epochs.
        weights: Their shares of the batches; by default their lengths in epoch 0.
        num_batches: The batches in an epoch; by default the total of the sources with a weight.
        seed: Decides where in each stretch a source's batch falls.
    """
    names, labelled = checks.named("plans", plans)
    sources = list(starmap(batches_of, labelled.items()))
    sizes = [source.length(0) for source in sources]
    weights = None if weights is None else source_weights("weights", weights, sizes, names)
    num_batches, seed = checks.optional_count("num_batches", num_batches), seeds.check_seed(seed)
    calls = [source.call for source in sources]
    call = Call(mix_batches, calls, weights=weights, num_batches=num_batches, seed=seed)
    call.names = names
    shares = np.array(sizes, np.int64) if weights is None else weights
    size = default_size("num_batches", num_batches, sizes, shares)
    require_one_numbering(compress(sources, shares))
    return Batches(_Mixed(call, sources, shares, size))


class _Mixed(Mixture, BatchPlan):
    def __init__(self, call: Call, plans: list[BatchPlan], weights: Numbers, size: int) -> None:
        self._used = [plans[place] for place in np.flatnonzero(weights)]
        names = dict(zip(plans, call.names, strict=False)) if call.names else {}
        super().__init__(call, None, self._used, same_length=True, sources=plans, names=names)
        self._plans, self._size = plans, size
        self._mix_by(Mixer({0: weights}, size, call.option("seed")))

    def length(self, epoch: int) -> int:
        return self._size

    def table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        routed = self.mixer.by_source(positions, epoch)
        streams = ((slots, self._plans[source].stream, draws) for slots, source, draws in routed)
        return Table.merge([(slots, each.table(draws, 0, part)) for slots, each, draws in streams])

    @property
    def skipped(self) -> list[int]:
        return sorted({sample for plan in self._used for sample in plan.skipped})

    def samples(self) -> Samples:
        for plan in self._used:
            yield from plan.samples()
