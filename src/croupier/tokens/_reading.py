"""From paths to a corpus, and from its pickle back to one."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from croupier._base import checks
from croupier._base.claims import Claim
from croupier._files.file import changed, open_file
from croupier._files.index import digest, scans
from croupier._files.store import Listed, Options, Paths, Store, check_paths, is_url, together
from croupier.tokens._corpus import Corpus, of_shelf
from croupier.tokens._formats import Dtype, Layout, check_mask, layout_of
from croupier.tokens._shards import Stored
from croupier.tokens._shelf import Shelf

# The values of a shard's `Layout`, and of the `Listed` of its tokens, its index and its mask.
Entry: TypeAlias = Sequence[Any]

_BESIDE = ".ds.metadata", ".ds.loss"


def read(
    paths: Paths,
    *,
    dtype: DTypeLike | None = None,
    masks: Paths | None = None,
    index: str | os.PathLike[str] | None = None,
    storage_options: Options = None,
) -> Corpus:
    """One corpus from token files, of which it reads only the headers and a few samples.

    It knows the `.idx` and `.bin` of Megatron and fairseq, datatrove's `.ds`, llm.c's shards and
    NumPy's `.npy`. A file without an index is one document. The corpus pickles as its paths.

    Args:
        paths: A path, a URL, a pattern such as `"web/*.idx"`, or a list of those. A pattern's
            files come in sorted order. Both files of a pair count once; a path given twice, twice.
        dtype: That of bare tokens, such as `"uint16"`. Any other file must agree with it.
        masks: For each file of tokens in turn, a file with a byte for each token, 0 for no loss.
            datatrove's `.ds.loss` is found by itself.
        index: A file that keeps the scan of the files, so that later starts open none of them.
        storage_options: For fsspec. A pickle of the corpus holds them, for its workers.
    """
    kind, given = _check_dtype(dtype), check_paths("paths", paths)
    store, is_remote = Store(storage_options, index), any(map(is_url, given))
    matches = _files_of(given, store, is_remote)
    files = [file for own in matches for file in own]
    options: dict[str, Any] = {} if kind is None else {"dtype": kind.str}
    if masks is None:
        flags = together(lambda file: _loss_of(file, store), files, is_remote)
    else:
        options["masks"] = check_paths("masks", masks)
        flags = [mask for each in options["masks"] for mask in store.matches(each)]
        if len(flags) != len(files):
            raise ValueError(
                f"masks names {len(flags):,} files, but paths names {len(files):,} of tokens; "
                "give one for each, in the same sequence"
            )
    groups = together(lambda at: _group(files[at], flags[at], store), range(len(files)), is_remote)
    jobs = [(f"tokens {kind} {own[2] and own[2].path}", [*filter(None, own)]) for own in groups]
    entries = scans(store, jobs, lambda at: _scan(groups[at], kind, store))
    rest = iter(entries)
    for pattern, own in zip(given, matches, strict=True):
        layouts = {file: Layout(*next(rest)[0]) for file in own}
        bare = [file for file, it in layouts.items() if it.starts is None and not it.origin]
        if bare and any(it.starts for it in layouts.values()):  # given dtype, it would go unseen
            raise ValueError(
                f"{bare[0]} has no index, though others that match {pattern} have; restore "
                "its index, or narrow the pattern. If it holds bare tokens, list it by itself"
            )
    return _open(entries, given, options, storage_options)


def _open(entries: list[Entry], paths: list[str], options: Any, secrets: Options) -> Corpus:
    """Saved corpora name this function, so it must stay as it is."""
    sizes = [(documents, tokens) for (_, tokens, documents, *_), *_ in entries]
    recipe = _open, (entries, paths, options, secrets)
    shelf = _shelf(sizes, entries.__getitem__, paths, options, secrets, recipe)
    shelf.is_remote = any(is_url(entry[1][0]) for entry in entries)
    shelf.has_masks = any(entry[3] for entry in entries)
    return of_shelf(shelf, shelf.documents)


def _reopen(saved: list[tuple[str, int, int, int]], dtype: str | None) -> Corpus:
    """Opens a corpus saved by 0.2, which held each shard's path, documents, tokens and checksum."""

    def entry(at: int) -> Entry:
        store, kind = Store(None), _check_dtype(dtype)
        found = _scan(_group(_file_of(saved[at][0], store), None, store), kind, store)
        layout, files = Layout(*found[0]), [Listed(*each) for each in found[1:] if each]
        ends = functools.reduce(lambda high, low: high << 32 | (low[3] or 0) % 2**32, files, 0)
        if saved[at][1:] != (layout.documents, layout.tokens, ends):
            raise changed(" or ".join(file.path for file in files))
        return found

    paths, sizes = [each[0] for each in saved], [each[1:3] for each in saved]
    options = {"dtype": dtype} if dtype else {}
    shelf = _shelf(sizes, entry, paths, options, None, (_reopen, (saved, dtype)))
    return of_shelf(shelf, shelf.documents)


_open.__module__ = _reopen.__module__ = "croupier.tokens"


def _shelf(
    sizes: Any, entry: Callable[[int], Entry], paths: Any, options: Any, secrets: Any, recipe: Any
) -> Shelf:
    @functools.cache
    def shard(at: int) -> Stored:
        layout, *files = entry(at)
        return Stored(Layout(*layout), *(each and open_file(each, secrets) for each in files))

    def identity(at: int) -> list[Any]:
        """Its dtype and counts, and its files' sizes and checksums. A mask moves no token."""
        layout, *files, _ = entry(at)
        return [layout[:3], *((each[1], each[3]) for each in files if each)]

    def origin() -> Claim:
        return Claim(0, 0, digest(map(identity, range(len(sizes)))), len(sizes), paths, options, {})

    return Shelf(sizes, shard, recipe, origin)


def _scan(group: list[Any], dtype: Dtype | None, store: Store) -> Entry:
    path = group[0].path
    group = [*group, store.look(f"{path}.metadata") if path.endswith(".ds") else None]
    file, index, mask, notes = (each and open_file(each, store.options) for each in group)
    layout = layout_of(file, index, notes, dtype)
    if mask:
        check_mask(mask, file, layout.tokens)
    return [tuple(layout), *(each and tuple(each.listed) for each in (file, index, mask))]


def _files_of(patterns: list[str], store: Store, is_remote: bool) -> list[list[str]]:
    """Each pattern's files of tokens, less those that another of their shard's files has named."""
    found = [store.matches(pattern, ("", ".idx", ".bin")) for pattern in patterns]
    found = [[each for each in own if not each.endswith(_BESIDE)] or own for own in found]
    paths = [path for own in found for path in own]
    files = together(lambda path: _file_of(path, store), paths, is_remote)
    first_names = dict(zip(reversed(files), reversed(paths), strict=True))
    chosen = {path: file for file, path in first_names.items()}
    return [[chosen[path] for path in own if path in chosen] for own in found]


def _file_of(path: str, store: Store) -> str:
    """A shard's file of tokens, from the path of any of its files, or from their stem."""
    if path.endswith((".ds.index", *_BESIDE)):
        return path.rpartition(".")[0]
    if path.endswith(".idx"):
        store.need(path)
        return f"{path[:-4]}.bin"
    if not store.look(path) and (store.look(f"{path}.idx") or store.look(f"{path}.bin")):
        return _file_of(f"{path}.idx", store)
    return path


def _group(path: str, mask: str | None, store: Store) -> list[Listed | None]:
    """The file of tokens, its index and its mask."""
    name = f"{path[:-4]}.idx" if path.endswith(".bin") else f"{path}.index" * path.endswith(".ds")
    index = name if name and (store.look(name) or Path(name).is_symlink()) else None
    return [store.need(each) if each else None for each in (path, index, mask)]


def _loss_of(path: str, store: Store) -> str | None:
    return f"{path}.loss" if path.endswith(".ds") and store.look(f"{path}.loss") else None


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
