"""The global seed."""

import sys

from croupier._base import checks

UNSET = 5489  # what MindSpore reports while it has no seed
MAX_SEED = 2**32 - 1

_seed: int | None = None


def set_seed(seed: int | None) -> None:
    """Sets the seed of the samplers to come, and of nothing else. `None` unsets it.

    While it is unset, they follow MindSpore's own seed if MindSpore has been imported.
    """
    global _seed
    _seed = checks.optional_count("seed", seed, most=MAX_SEED)


def global_seed() -> int | None:
    config = sys.modules.get("mindspore.dataset.core.config")
    if _seed is None and config and config.get_seed() != UNSET:
        return int(config.get_seed())
    return _seed
