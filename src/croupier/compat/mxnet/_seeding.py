"""The global seed, and how it combines with a sampler's own."""

from croupier._base import checks

_global_seed = 0


def seed(seed_state: int | None) -> None:
    """Sets the global seed of every `io.RandomSampler` made from now on. `None` unsets it.

    As in MXNet, Gluon's `RandomSampler` follows `numpy.random.seed` instead.
    """
    global _global_seed
    _global_seed = 0 if seed_state is None else checks.integer("seed_state", seed_state)


def engine_seed(own: int | None) -> int:
    return 127 * _global_seed + (0 if own is None else 2333 + checks.integer("seed", own))
