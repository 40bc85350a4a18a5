"""Datasets for the loader's tests. Spawned workers import them from here."""

import os
import random
import signal
import time
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.data import get_worker_info

from croupier.frameworks.torch import current_draw


def noise():
    """A number from each generator. NumPy's normal keeps a second one for the next call."""
    return random.gauss(), np.random.normal(), torch.rand(()).item()


@dataclass
class Noisy:
    size: int = 64

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return index, current_draw(), noise()


class Augmented(Noisy):
    def __getitem__(self, index):
        assert get_worker_info() is None or get_worker_info().dataset is self
        return torch.tensor([index, current_draw().epoch, *noise()], dtype=torch.float64)


class AtOnce(Noisy):
    def __getitems__(self, indices):
        return [(index, len(indices), noise()) for index in indices]


@dataclass
class Failing(Noisy):
    at: int = 13
    error: type = KeyError

    def __getitem__(self, index):
        if index == self.at:
            raise self.error("a broken file")
        return index


class Dying(Failing):
    def __getitem__(self, index):
        if index == self.at:
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGKILL)
        return index


def mixed_up(samples):
    return torch.stack(samples) + torch.rand(())
