"""Finds files, on disk or at URLs."""

# ruff: noqa: PTH109, PTH111, PTH116, PTH117, PTH118, PTH207 (a Path is slow for 10,000 files)
import contextlib
import glob
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias, TypeVar

from croupier._base import checks

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Sequence[PathLike]
Options: TypeAlias = Mapping[str, Any] | None  # fsspec's, which hold secrets
_T = TypeVar("_T")
_R = TypeVar("_R")

_AT_ONCE = 64  # requests
_VERSIONS = ("ETag", "etag", "blob_id", "mtime", "created")  # as each file system calls it
# A forked child must not free its parent's file systems, which would close sockets that both hold.
_systems: set[Any] = set()


class Listed(NamedTuple):
    """A file. Pickles hold its values."""

    path: str
    size: int
    version: str  # changes with each write, and may change without one
    checksum: int | None = None  # once it has been opened


class Store:
    """Remembers what it has seen, so that no file is asked about twice."""

    def __init__(self, options: Options, index: PathLike | None = None) -> None:
        if not isinstance(options, Mapping | None):
            raise TypeError(f"storage_options must be a dict, got {type(options).__name__}")
        if not isinstance(index, str | os.PathLike | None):
            raise TypeError(f"index must be the path of a file to keep, got {checks.show(index)}")
        self.options = options
        self.index = None if index is None else absolute(os.fspath(index))
        self._seen: dict[str, Listed | None] = {}

    def look(self, path: str) -> Listed | None:
        """None for a folder too."""
        if path not in self._seen:
            try:
                self._seen[path] = look_up(path, self.options)
            except (FileNotFoundError, NotADirectoryError):
                self._seen[path] = None
        return self._seen[path]

    def need(self, path: str) -> Listed:
        if listed := self.look(path):
            return listed
        raise FileNotFoundError(f"{path} is missing or is not a file; a folder needs a pattern")

    def matches(self, given: str, ends: Sequence[str] = ("",)) -> list[str]:
        """Sorted, and absolute, since a worker may run in another folder.

        A name that a file has, with one of the `ends`, is no pattern.
        """
        path = absolute(given)
        if not re.search(r"[*?[{]", given) or any(self.look(path + end) for end in ends):
            return [path]
        if numbers := re.search(r"\{(\d+)\.\.(\d+)\}", given):
            before, (first, last), after = given[: numbers.start()], numbers.groups(), numbers.end()
            span = range(int(first), int(last) + 1)
            each = [f"{before}{number:0{len(first)}}{given[after:]}" for number in span]
            found = [match for one in each for match in self.matches(one, ends)]
        else:
            found = [each for each in self._glob(given) if each != self.index and self.look(each)]
            found.sort(key=lambda each: each.replace(os.sep, "/"))
        if not found:
            where = "" if is_url(given) else f" from {os.getcwd()}"
            remedy = "; in a pattern, write [[] for a name's own [" * ("[" in given)
            raise FileNotFoundError(f"no file matches {given}{where}{remedy}")
        return found

    def _glob(self, pattern: str) -> Iterable[str]:
        if not is_url(pattern):
            pattern = os.path.expanduser(pattern)
            here = "" if os.path.isabs(pattern) else absolute("")  # once: it is a system call
            return (here + path for path in glob.glob(pattern, recursive=True))
        with reaching(pattern, self.options) as (system, inner):
            system.invalidate_cache()
            found = system.glob(inner, detail=True)
        start = pattern.removesuffix(inner)
        self._seen |= {start + name: _listed(start + name, info) for name, info in found.items()}
        # As on disk, a wildcard matches no hidden name.
        return (start + name for name in found if name.count("/.") == inner.count("/."))


def look_up(path: str, options: Options) -> Listed | None:
    if is_url(path):
        with reaching(path, options) as (system, inner):
            system.invalidate_cache(inner)
            return _listed(path, system.info(inner))
    status = os.stat(path)
    is_file = stat.S_ISREG(status.st_mode)
    return Listed(path, status.st_size, str(status.st_mtime_ns)) if is_file else None


def _listed(url: str, info: dict[str, Any]) -> Listed | None:
    version = next((str(info[name]) for name in _VERSIONS if name in info), "")
    return Listed(url, info["size"], version) if info["type"] == "file" else None


def is_url(path: str) -> bool:
    return "://" in path


def absolute(path: str) -> str:
    """Unlike `abspath`, it keeps `..`, which may follow a link."""
    if is_url(path) or os.path.isabs(path := os.path.expanduser(path)):
        return path
    return os.path.join(os.getcwd(), path)


def check_paths(name: str, paths: Paths) -> list[str]:
    if isinstance(paths, Iterator):  # a folder's listing may come in another order on each rank
        raise TypeError(f"{name} must be a list, got {type(paths).__name__}; use sorted({name})")
    listed = [paths] if isinstance(paths, str | os.PathLike) else checks.listed(name, paths)
    if not listed:
        raise ValueError(f"{name} is empty; give at least one file")
    for place, path in enumerate(listed):
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"{name}[{place}] must be a path, got {checks.show(path)}")
    return [os.fspath(path) for path in listed]


@contextlib.contextmanager
def reaching(url: str, options: Options) -> Iterator[tuple[Any, str]]:
    """The file system, which retries by itself, and the path in it. Errors name the URL.

    fsspec keeps one for each process, so asking each time is safe after a fork.
    """
    given = dict(options or {})
    if url.startswith("s3://"):  # whose client would open 10 connections at most
        given["config_kwargs"] = {"max_pool_connections": _AT_ONCE} | given.get("config_kwargs", {})
    try:
        import fsspec

        system, path = fsspec.url_to_fs(url, **given)
        _systems.add(system)
        yield system, path
    except Exception as error:  # each client has kinds of its own, which may quote the options
        cause = f"{type(error).__name__}: {error}"
        for secret in sorted(_texts(options), key=len, reverse=True):
            cause = cause.replace(secret, "…")
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        remedy = "; pip install 'croupier[shards]' brings it" * ("named 'fsspec'" in cause)
        raise kind(f"{url} cannot be reached ({cause}){remedy}") from None


def _texts(value: object) -> list[str]:
    if isinstance(value, Mapping | list | tuple):
        values = value.values() if isinstance(value, Mapping) else value
        return [text for each in values for text in _texts(each)]
    return [value] if isinstance(value, str) and value else []


def together(work: Callable[[_T], _R], items: Iterable[_T], is_remote: bool) -> list[_R]:
    """`map`, with many requests under way at once. No thread outlives the call."""
    if not is_remote:
        return list(map(work, items))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(work, items))
