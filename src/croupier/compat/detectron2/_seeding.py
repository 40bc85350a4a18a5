"""Seeding the global random streams of a process."""

import os
import random
import secrets

import numpy as np
import torch

from croupier._base import checks


def seed_all_rng(seed: int | None = None) -> None:
    """Seeds `random`, NumPy and torch, and sets `PYTHONHASHSEED`. `None` picks a seed at random."""
    seed = secrets.randbits(31) if seed is None else checks.count("seed", seed, most=2**32 - 1)
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    os.environ["PYTHONHASHSEED"] = str(seed)


def worker_init_reset_seed(worker_id: int) -> None:
    """A `worker_init_fn` that gives each of a loader's workers streams of its own."""
    seed_all_rng(torch.initial_seed() % 2**31 + worker_id)
