"""Sequences for pretraining, cut straight from token files. It needs NumPy alone."""

from croupier.tokens._corpus import Corpus
from croupier.tokens._reading import _open as _open  # pickles name these two
from croupier.tokens._reading import _reopen as _reopen
from croupier.tokens._reading import read
from croupier.tokens._sequences import Sequences

__all__ = ["Corpus", "Sequences", "read"]
