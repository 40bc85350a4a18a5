"""The seed and the epoch that s3prl's samplers have."""

import torch

from croupier._base import checks
from croupier.compat._torch_streams import seeded

SEED = 12345678


class Seeded:
    def __init__(self, seed: int = SEED) -> None:
        self.seed, self.epoch = checks.integer("seed", seed), 0

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the passes to come."""
        self.epoch = checks.integer("epoch", epoch)

    def _generator(self) -> torch.Generator:
        return seeded(self.seed + self.epoch)
