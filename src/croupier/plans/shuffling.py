"""Permutations of an order's positions: uniform, or block by block."""

from typing import Protocol

import numpy as np

from croupier import _kernels
from croupier._base import arrays, checks, exact, seeds
from croupier._base.arrays import ArrayLike, Ints, Numbers
from croupier._base.cache import LastEpoch
from croupier._base.call import Call
from croupier._base.seeds import Seed
from croupier.plans.order import OrderPlan
from croupier.plans.picking import Rearranged


def shuffled(
    call: Call, source: OrderPlan, seed: Seed, blocks: int | Numbers | None, window: int
) -> OrderPlan:
    if blocks is None:
        permutation = _Permutation(source, seed)
    else:
        permutation = _BlockPermutation(source, seed, blocks, window)
    return Rearranged(call, source, source.size, permutation, by_epoch=True)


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


class _Permutation:
    """Gives the place in `source` that each position reads in an epoch."""

    def __init__(self, source: OrderPlan, seed: Seed) -> None:
        self._size, self._source, self._seed = source.size, source, seed

    def _key(self, purpose: str, epoch: int) -> int:
        return seeds.key(self._seed, f"{purpose} {self._source.call.fingerprint}", epoch)

    def __call__(self, positions: Ints, epoch: int) -> Ints:
        return _kernels.permute(self._key("shuffle", epoch), self._size, positions)


class _Shelf(Protocol):
    """An epoch's blocks, shuffled and laid end to end in numbered slots."""

    slots: int

    def start_of(self, slots: Ints) -> Ints: ...
    def slot_of(self, positions: Ints) -> Ints: ...
    def origin_of(self, slots: Ints) -> Ints:
        """Where the block in each slot starts in the unshuffled order."""


class _EqualBlocks:
    """Keeps no table: the one short block gets a slot, and the others are permuted around it."""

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


class _ListedBlocks:
    """Blocks of any sizes, in two tables."""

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
        return self._origins[slots]


class _BlockPermutation(_Permutation):
    """Shuffles the blocks, and then within each window of them."""

    def __init__(self, source: OrderPlan, seed: Seed, blocks: int | Numbers, window: int) -> None:
        super().__init__(source, seed)
        self._blocks, self._window = blocks, window
        self._shelves = LastEpoch[_Shelf]()

    def _shelve(self, epoch: int) -> _Shelf:
        key = self._key("blocks", epoch)
        if isinstance(self._blocks, int):
            return _EqualBlocks(self._size, self._blocks, key)
        return _ListedBlocks(self._blocks, key)

    def __call__(self, positions: Ints, epoch: int) -> Ints:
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
