"""Mixtures of whole batches."""

from collections.abc import Iterable, Sequence

import numpy as np

from croupier._base import checks, seeds
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.call import Call
from croupier._base.mixer import Mixer, Router, default_size, source_weights
from croupier._base.plan import Limit, Samples, common_limit
from croupier._base.seeds import Seed
from croupier._base.table import Part, Table
from croupier.batches.batches import Batches, check_batches
from croupier.orders.mixing import warn_of_overlap


def mix_batches(
    plans: Iterable[Batches],
    weights: ArrayLike | None = None,
    *,
    num_batches: int | None = None,
    seed: Seed = 0,
) -> Batches:
    """`mix` for whole batches: each batch comes from one source, in exact shares.

    Args:
        plans: The sources. Each runs through its own epochs.
        weights: Their shares of the batches; by default their lengths in epoch 0.
        num_batches: The batches in an epoch; by default the total of the sources with a weight.
        seed: Decides where in each stretch a source's batch falls.
    """
    sources = checks.listed("plans", plans)
    for place, source in enumerate(sources):
        check_batches(f"plans[{place}]", source)
    sizes = [len(source) for source in sources]
    weights = None if weights is None else source_weights("weights", weights, sizes)
    num_batches, seed = checks.optional_count("num_batches", num_batches), seeds.check_seed(seed)
    call = Call(mix_batches, sources, weights=weights, num_batches=num_batches, seed=seed)
    shares = np.array(sizes, np.int64) if weights is None else weights
    size = default_size("num_batches", num_batches, sizes, shares)
    warn_of_overlap([source._order for source in sources], [shares])
    return MixedBatches(call, sources, shares, size, Mixer({0: shares}, size, seed))


class MixedBatches(Batches):
    """The mixer gives each position a source, and a place in that source's stream."""

    _same_length = True

    def __init__(
        self, call: Call, plans: list[Batches], weights: Numbers, size: int, mixer: Router
    ) -> None:
        super().__init__(call)
        self._used = [plans[place] for place in np.flatnonzero(weights)]
        self._plans, self._weights, self._size, self._mixer = plans, weights, size, mixer

    def _routed_by(self, mixer: Router) -> "MixedBatches":
        return MixedBatches(self._call, self._plans, self._weights, self._size, mixer)

    def _length(self, epoch: int) -> int:
        return self._size

    def _table(self, positions: Ints, epoch: int, part: Part | None = None) -> Table:
        routed = self._mixer.by_source(positions, epoch)
        return Table.merge(
            [
                (slots, self._plans[source]._stream.table(draws, 0, part))
                for slots, source, draws in routed
            ]
        )

    @property
    def skipped(self) -> list[int]:
        return sorted({sample for plan in self._used for sample in plan.skipped})

    def _possible_samples(self) -> Samples:
        for plan in self._used:
            yield from plan._possible_samples()

    def _limit(self) -> Limit:
        return common_limit(self._used)

    def _min_size(self) -> int:
        return min((plan._min_size() for plan in self._used), default=1)

    def _sources(self) -> Sequence[Batches]:
        return self._plans

    def _draws(self, epoch: int, dealt: range | Ints) -> Ints:
        return self._mixer.draws(epoch, dealt)
