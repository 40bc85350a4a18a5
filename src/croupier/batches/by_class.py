"""Batches of a few samples from each of a few classes, for metric learning."""

import numpy as np

from croupier import _kernels
from croupier._base import checks, seeds
from croupier._base.arrays import ArrayLike, Ints
from croupier._base.call import Call, operation
from croupier._base.checks import MAX_HELD, MAX_SIZE
from croupier._base.samples import Samples
from croupier._base.seeds import Seed
from croupier._base.table import WHOLE, Table
from croupier.orders.classes import Classes
from croupier.plans.batches import CachedBatches
from croupier.public import Batches


@operation
def class_batches(
    labels: ArrayLike,
    *,
    classes: int,
    per_class: int,
    num_batches: int | None = None,
    seed: Seed = 0,
) -> Batches:
    """Batches of `classes` distinct classes with `per_class` samples each, class by class.

    The classes take turns evenly, and so do the samples of each, carrying on across epochs. Only a
    class smaller than `per_class` repeats a sample within a batch. No sampler splits these batches.

    Examples:
        >>> plan = cr.class_batches(["a", "a", "b", "b", "c", "c"], classes=2, per_class=2)
        >>> [len(batch) for batch in plan.tolist()]
        [4, 4]

    Args:
        labels: Each sample's class, as numbers or strings.
        classes: The classes in a batch.
        per_class: The samples of each.
        num_batches: The batches in an epoch; by default enough to hold as many samples as `labels`.
        seed: An int or a tuple of ints, the same on all ranks.
    """
    found = Classes(labels)
    classes = checks.count("classes", classes, least=1, most=MAX_HELD)
    per_class = checks.count("per_class", per_class, least=1, most=MAX_HELD)
    num_batches, seed = checks.optional_count("num_batches", num_batches), seeds.check_seed(seed)
    shape = {"classes": classes, "per_class": per_class, "num_batches": num_batches}
    call = Call(class_batches, found.codes, **shape, seed=seed)
    if num_batches is None:
        num_batches = -(-len(found.codes) // (classes * per_class))
    if num_batches and classes > len(found):
        raise ValueError(
            f"classes is {classes}, but labels has only {len(found)} classes; ask for no more"
        )
    if num_batches * classes * per_class > MAX_HELD:
        raise ValueError(
            f"num_batches × classes × per_class is {num_batches * classes * per_class:,}, but at "
            "most 2**31 - 1 samples can be planned at once; lower num_batches, and .cycle the plan"
        )
    return Batches(_ByClass(call, found, num_batches))


class _ByClass(CachedBatches):
    """Deals hands of classes from a deck of all of them, and a hand of samples from each class."""

    def __init__(self, call: Call, found: Classes, size: int) -> None:
        super().__init__(call, same_length=True, bound=len(found.codes))
        self._found, self._size, self._seed = found, size, call.option("seed")
        self._classes, self._per_class = call.option("classes"), call.option("per_class")

    def length(self, epoch: int) -> int:
        return self._size

    def samples(self) -> Samples:
        yield range(len(self._found.codes) if self._size else 0)

    def _plan(self, epoch: int) -> Table:
        if not self._size:
            return Table.join([])
        batch_size, kinds = self._classes * self._per_class, len(self._found)
        checks.count("epoch", epoch, most=MAX_SIZE // (self._size * batch_size) - 1)
        chosen, turns = self._classes_and_turns(epoch * self._size)
        slots, counts = _kernels.group(chosen.astype(np.int32), kinds)
        key = seeds.key(self._seed, "samples of classes")
        places = _kernels.deal_hands(key, self._found.sizes, self._per_class, turns, counts)
        samples = np.empty((len(chosen), self._per_class), np.int64)
        samples[slots] = self._found.samples(chosen[slots, None], places.reshape(samples.shape))
        return Table(samples.ravel(), np.arange(self._size + 1, dtype=np.int64) * batch_size, WHOLE)

    def _classes_and_turns(self, first_batch: int) -> tuple[Ints, Ints]:
        """The classes of an epoch's batches, and how many turns each class has had before."""
        kinds = len(self._found)
        rounds, begun = divmod(first_batch * self._classes, kinds)
        earlier = -(-begun // self._classes)  # the batches that hold this round's first classes
        deck, first, count = np.array(
            [[kinds], [first_batch - earlier], [earlier + self._size]], np.int64
        )
        key = seeds.key(self._seed, "classes")
        past, chosen = np.split(
            _kernels.deal_hands(key, deck, self._classes, first, count), [earlier * self._classes]
        )
        return chosen, rounds + np.bincount(past[len(past) - begun :], minlength=kinds)
