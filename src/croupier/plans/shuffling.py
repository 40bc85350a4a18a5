"""Permutations of an order's positions: uniform, or block by block."""

from collections.abc import Iterable

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks, exact, seeds
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.cache import LastEpoch
from croupier._base.call import Call
from croupier._base.samples import in_chunks
from croupier.plans.order import OrderPlan
from croupier.plans.picking import Rearranged


def check_blocks(blocks: int | ArrayLike, size: int) -> int | Numbers:
    if not checks.is_many(blocks):
        return checks.count("blocks", blocks, least=1)
    sizes = arrays.counts("blocks", blocks)
    if (held := sum(sizes.tolist())) != size:
        raise ValueError(
            f"blocks sum to {held:,}, but the order has {size:,} items; "
            "give every shard's size, or one size for all"
        )
    return sizes


class Shuffled(Rearranged):
    """`order.shuffle(seed)`."""

    _by_epoch = True

    def _key(self, purpose: str, epoch: int) -> int:
        return seeds.key(
            self.call.option("seed"), f"{purpose} {self.inner.call.fingerprint}", epoch
        )

    def _locate(self, positions: Ints, epoch: int) -> Ints:
        return _kernels.permute(self._key("shuffle", epoch), self.size, positions)

    def _readers(self, place: int, epoch: int) -> Iterable[int]:
        return [_kernels.position_of(self._key("shuffle", epoch), self.size, place)]


class _EqualBlocks:
    """`_ListedBlocks` with no table: the short block gets a slot, and the others are permuted."""

    def __init__(self, size: int, block: int, key: int) -> None:
        self._block, self._key = min(block, size), key
        self.slots = -(-size // self._block)
        self._missing = self.slots * self._block - size
        self._short = int(_kernels.hashes(key, [2**63])[0]) * self.slots >> 64

    def start_of(self, slots: Ints) -> Ints:
        return slots * self._block - (slots > self._short) * self._missing

    def slot_of(self, positions: Ints) -> Ints:
        is_after = positions >= (self._short + 1) * self._block - self._missing
        return (positions + is_after * self._missing) // self._block

    def origin_of(self, slots: Ints) -> Ints:
        blocks, is_full = np.full_like(slots, self.slots - 1), slots != self._short
        among_full = (slots - (slots > self._short))[is_full]
        blocks[is_full] = _kernels.permute(self._key, self.slots - 1, among_full)
        return blocks * self._block

    def holder_of(self, place: int) -> int:
        if (block := place // self._block) == self.slots - 1:
            return self._short
        slot = _kernels.position_of(self._key, self.slots - 1, block)
        return slot + (slot >= self._short)


class _ListedBlocks:
    """An epoch's blocks, shuffled and laid end to end in numbered slots."""

    def __init__(self, sizes: Numbers, key: int) -> None:
        sizes = sizes[sizes > 0]
        self.slots = len(sizes)
        blocks = _kernels.permute(key, self.slots, np.arange(self.slots))
        self._starts = exact.offsets_of(sizes[blocks])
        self._origins = exact.offsets_of(sizes)[blocks]

    def start_of(self, slots: Ints) -> Ints:
        return self._starts[slots]

    def slot_of(self, positions: Ints) -> Ints:
        return np.searchsorted(self._starts, positions, side="right") - 1

    def origin_of(self, slots: Ints) -> Ints:
        """Where the block in each slot starts in the unshuffled order."""
        return self._origins[slots]

    def holder_of(self, place: int) -> int:
        """The slot of the block that holds this place of the unshuffled order."""
        return int(np.where(self._origins <= place, self._origins, -1).argmax())


class BlockShuffled(Shuffled):
    """Shuffles the blocks, and then within each window of them."""

    def __init__(self, call: Call, inner: OrderPlan) -> None:
        super().__init__(call, inner)
        self._blocks, self._window = call.option("blocks"), call.option("window")
        self._shelves = LastEpoch[_EqualBlocks | _ListedBlocks]()

    def _shelve(self, epoch: int) -> _EqualBlocks | _ListedBlocks:
        key = self._key("blocks", epoch)
        if isinstance(self._blocks, int):
            return _EqualBlocks(self.size, self._blocks, key)
        return _ListedBlocks(self._blocks, key)

    def _locate(self, positions: Ints, epoch: int) -> Ints:
        if not len(positions):
            return positions
        shelf = self._shelves.get(epoch, self._shelve)
        first = shelf.slot_of(positions) // self._window * self._window
        start = shelf.start_of(first)
        size = shelf.start_of(np.minimum(first + self._window, shelf.slots)) - start
        key = self._key("windows", epoch)
        moved = start + _kernels.draw_cards(key, first, size, positions - start)
        slots = shelf.slot_of(moved)
        return shelf.origin_of(slots) + (moved - shelf.start_of(slots))

    def _readers(self, place: int, epoch: int) -> Iterable[int]:
        shelf = self._shelves.get(epoch, self._shelve)
        first = shelf.holder_of(place) // self._window * self._window
        ends = np.array([first, min(first + self._window, shelf.slots)], np.int64)
        for window in in_chunks(iter([range(*shelf.start_of(ends))])):
            yield from window[self._locate(window, epoch) == place].tolist()
