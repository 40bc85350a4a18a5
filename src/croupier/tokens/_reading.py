"""From paths to a corpus, and from its pickle back to one."""

# ruff: noqa: PTH110, PTH111, PTH112, PTH207 (Path.glob takes no absolute pattern)
import functools
import glob
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from croupier._base import checks
from croupier.tokens._corpus import Corpus
from croupier.tokens._files import changed
from croupier.tokens._formats import Bare, Dtype, Stored, main_file, open_shard
from croupier.tokens._shelf import Shelf

PathLike: TypeAlias = str | os.PathLike[str]
Entry: TypeAlias = tuple[str, int, int, int]  # a shard's path, documents, tokens and checksum


def read(paths: PathLike | Sequence[PathLike], *, dtype: DTypeLike | None = None) -> Corpus:
    """One corpus from token files, of which it reads only the headers and the ends.

    It knows Megatron's `.idx` and `.bin`, datatrove's `.ds`, llm.c's shards and NumPy's `.npy`.
    A file without an index is one document. The corpus pickles as its paths.

    Args:
        paths: A path, a pattern such as `"web/*.idx"`, or a list of either. A pattern's files
            come in sorted order. Both files of a pair count once; a path given twice, twice.
        dtype: That of bare tokens, such as `"uint16"`. Any other file must agree with it.
    """
    kind, shards, named_by = _check_dtype(dtype), list[Stored](), dict[str, str]()
    for given in _check_paths(paths):
        matched = []
        for path in _matches(given):
            if named_by.setdefault(main := main_file(path), path) == path:
                matched.append(open_shard(main, kind))
        _refuse_strays(given, matched)
        shards += matched
    return _corpus([*map(_entry, shards)], kind, shards.__getitem__)


def _reopen(entries: list[Entry], dtype: str | None) -> Corpus:
    """Unpickles a corpus. Saved ones name this function, so it must stay as it is.

    A worker opens no shard before it needs it. Times of change are not compared, since the same
    files may have been copied to another machine.
    """
    kind = _check_dtype(dtype)

    @functools.cache
    def shard(at: int) -> Stored:
        opened = open_shard(entries[at][0], kind)
        if _entry(opened) != entries[at]:
            raise changed(" or ".join(dict.fromkeys([opened.tokens_name, opened.offsets_name])))
        return opened

    return _corpus(entries, kind, shard)


_reopen.__module__ = "croupier.tokens"


def _corpus(entries: list[Entry], dtype: Dtype | None, shard: Callable[[int], Stored]) -> Corpus:
    recipe = _reopen, (entries, None if dtype is None else dtype.str)
    return Corpus._of(Shelf([entry[1:3] for entry in entries], shard, recipe))


def _entry(shard: Stored) -> Entry:
    return shard.path, shard.documents, shard.tokens, shard.checksum


def _check_dtype(dtype: DTypeLike | None) -> Dtype | None:
    if dtype is None:
        return None
    try:
        kind = np.dtype(dtype)
    except TypeError:
        raise TypeError(f"dtype must be NumPy's, like 'uint16'; got {checks.show(dtype)}") from None
    if kind.kind not in "iu":
        raise ValueError(f"dtype is {kind}, but tokens must be integers, like 'uint16'")
    return kind


def _check_paths(paths: PathLike | Sequence[PathLike]) -> list[str]:
    if isinstance(paths, Iterator):  # a folder's listing may come in another order on each rank
        raise TypeError(f"paths must be a list, got {type(paths).__name__}; use sorted(paths)")
    listed = [paths] if isinstance(paths, str | os.PathLike) else checks.listed("paths", paths)
    if not listed:
        raise ValueError("paths is empty; give at least one file")
    for place, path in enumerate(listed):
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"paths[{place}] must be a path, got {checks.show(path)}")
    return [os.path.expanduser(path) for path in listed]


def _matches(given: str) -> list[str]:
    """Absolute, since a worker may run in another folder."""
    found = [given]
    if not os.path.exists(main_file(given)) and glob.escape(given) != given:
        found = [
            path
            for path in glob.glob(given, recursive=True)
            if not os.path.isdir(path) and not path.endswith((".ds.metadata", ".ds.loss"))
        ]
        if not found:
            remedy = "; in a pattern, write [[] for a name's own [" * ("[" in given)
            raise FileNotFoundError(f"no token file matches {given} from {Path.cwd()}{remedy}")
    return [str(path.absolute()) for path in sorted(map(Path, found), key=Path.as_posix)]


def _refuse_strays(pattern: str, matched: list[Stored]) -> None:
    """Given `dtype`, any file passes for tokens: a README, or a shard that has lost its index."""
    strays = [shard.tokens_name for shard in matched if isinstance(shard, Bare)]
    if strays and any(shard.tokens_name != shard.offsets_name for shard in matched):
        raise ValueError(
            f"{strays[0]} has no index, though others that match {pattern} have; restore its "
            "index, or narrow the pattern. If it holds bare tokens, list it by itself"
        )
