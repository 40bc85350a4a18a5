"""Seeds, and the keys that the kernels get from them."""

from hashlib import blake2b
from typing import TypeAlias

from croupier._base import checks

Seed: TypeAlias = int | tuple[int, ...]


def check_seed(seed: object) -> Seed:
    """The seed in its shortest form, since `0` means `(0,)`."""
    parts = seed if isinstance(seed, tuple) else (seed,)
    try:
        words = tuple(checks.integer("seed", part) for part in parts)
    except TypeError:
        raise TypeError(
            f"seed must be an int or a flat tuple of ints, such as (7, 3); got {checks.show(seed)}"
        ) from None
    if not words:
        raise ValueError("seed is an empty tuple; give at least one int, the same on all ranks")
    return words[0] if len(words) == 1 else words


def key(seed: Seed, purpose: str, epoch: int = 0) -> int:
    """64 bits that are unrelated to those of any other seed, purpose or epoch."""
    words = seed if isinstance(seed, tuple) else (seed,)
    text = f"{','.join(map(hex, words))};{purpose};{epoch:#x}"
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little")
