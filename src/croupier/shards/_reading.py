"""From paths to the dataset of their rows."""

import base64
import functools
import itertools
import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from croupier._base import checks
from croupier._base.claims import Claim
from croupier._files.file import File, open_file
from croupier._files.index import digest, scans
from croupier._files.store import Listed, Options, Paths, Store, check_paths, is_url, together
from croupier.orders.sources import parts
from croupier.public import with_claims
from croupier.shards import _parquet, _tar
from croupier.shards._dataset import Shards, Transform

Scan: TypeAlias = dict[str, Any]  # of a file: its `Listed`, each block's rows and bytes, and more
Source: TypeAlias = tuple[str | None, list[str], list[Scan]]  # its name, paths and files

_TAR = re.compile(r"\.(tar(\.\w{2,4})?|tgz)(\?.*)?$", re.IGNORECASE)
_CACHED = 2**28  # bytes of blocks that plain indexing keeps


def read(
    paths: Paths | Mapping[str, Paths],
    *,
    columns: Sequence[str] | None = None,
    transform: Transform = None,
    index: str | os.PathLike[str] | None = None,
    storage_options: Options = None,
) -> Shards:
    """A dataset of Parquet rows or WebDataset tar samples.

    A row is a dict of its columns, or of `__key__` and each member's bytes by suffix.

    Args:
        paths: A path, a URL, a pattern such as `"web/*.parquet"` or `"{000..127}.tar"`, a list of
            those, or a dict of sources by name. A pattern's files come in sorted order.
        columns: The only columns or suffixes to read.
        transform: Turns a row into an item. It runs in the loader's workers.
        index: A file that keeps the scan of the files, so that later starts open none of them.
        storage_options: For fsspec. A pickle of the dataset holds them, for its workers.
    """
    store, sources = Store(storage_options, index), list[Source]()
    wanted = None if columns is None else checks.listed("columns", columns)
    if wanted is not None and not (wanted and all(isinstance(name, str) for name in wanted)):
        raise ValueError(f"columns must be one or more names, got {checks.show(columns)}")
    named: Mapping[Any, Any] = paths if isinstance(paths, Mapping) and paths else {None: paths}
    for name, own in named.items():
        given = check_paths("paths" if name is None else f"paths[{name!r}]", own)
        found = [path for each in given for path in store.matches(each)]
        listed = together(store.need, found, any(map(is_url, given)))
        sources.append((name, given, _scan(listed, wanted, store)))
    return _Files(sources, wanted, transform, store.index, storage_options)


def _scan(files: list[Listed], columns: list[str] | None, store: Store) -> list[Scan]:
    def scan(at: int) -> Scan:
        file, found = open_file(files[at], store.options), dict[str, Any](rows=[], bytes=[])
        if file.size:
            found = _tar.scan(file) if _is_tar(file.path) else _parquet.scan(file, columns)
        return found | {"file": tuple(file.listed)}

    jobs = [("tar" if _is_tar(each.path) else f"parquet {columns}", [each]) for each in files]
    found, schemas = scans(store, jobs, scan), dict[str, str]()
    for file, own in zip(files, found, strict=True):
        if "schema" in own:
            schemas.setdefault(own["schema"], file.path)
        elif columns and (suffixes := own.get("suffixes")):
            for name in set(columns) - {"__key__", *suffixes}:
                raise ValueError(f"{file.path} has no column {name!r}, but {checks.show(suffixes)}")
    _parquet.require_alike(schemas)
    return found


def _is_tar(path: str) -> bool:
    return bool(_TAR.search(path))


class _Files(Shards):
    __module__ = "croupier.shards"  # pickles hold this name, and the arguments

    def __init__(
        self,
        sources: list[Source],
        columns: list[str] | None,
        transform: Transform,
        index: str | None,
        options: Options,
    ) -> None:
        self._sources, self._columns, self._index, self._options = sources, columns, index, options
        self._scans = found = [scan for _, _, own in sources for scan in own]
        sizes = [size for each in found for size in each["rows"]]
        super().__init__(sizes, self.load, transform=transform)
        self.block_bytes = np.array([size for each in found for size in each["bytes"]], np.int64)
        self.is_remote = any(is_url(each["file"][0]) for each in found)
        self._firsts = [0, *itertools.accumulate(len(each["rows"]) for each in found)]
        self._most_cached = int(np.clip(_CACHED // self.block_bytes.max(initial=1), 1, 512))
        self._file = functools.cache(lambda at: open_file(found[at]["file"], options))

    @property
    def parts(self) -> Any:
        orders = parts(claim.stop - claim.start for claim in self._claims)
        return self._named(map(with_claims, orders, ([claim] for claim in self._claims)))

    def claims(self) -> list[Claim]:
        return self._claims

    @functools.cached_property
    def _claims(self) -> list[Claim]:
        claims, start, options = [], 0, {"columns": self._columns} if self._columns else {}
        for _, paths, own in self._sources:
            files = ((Listed(*scan["file"]), scan["rows"]) for scan in own)
            identity = digest([file.size, file.checksum, rows] for file, rows in files)
            stop = start + sum(sum(scan["rows"]) for scan in own)
            claims.append(Claim(start, stop, identity, len(own), paths, options, {}))
            start = stop
        return claims

    def locate(self, index: SupportsIndex) -> tuple[Any, int]:
        block, row = super().locate(index)
        file, found, own = self._place(block)
        return file.path, sum(found["rows"][:own]) + row

    def column(self, name: str) -> NDArray[Any]:
        def scan(at: int) -> str:
            file = files[at]
            values = (_tar if _is_tar(file.path) else _parquet).column(file, name)
            if values is None:
                raise ValueError(f"{file.path} has no column {name!r}")
            table, sink = pa.table({"values": values}), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write(table)
            return base64.b64encode(sink.getvalue()).decode()

        files = [self._file(at) for at, own in enumerate(self._scans) if any(own["rows"])]
        jobs = [(f"column {name!r}", [file.listed]) for file in files]
        texts = scans(Store(self._options, self._index), jobs, scan)
        tables = [pa.ipc.open_stream(base64.b64decode(text)).read_all() for text in texts]
        if not tables:
            return np.empty(0)
        return np.array(pa.concat_tables(tables, promote_options="permissive")[0].to_numpy())

    def load(self, block: int) -> Any:
        file, found, own = self._place(block)
        return (_parquet if "schema" in found else _tar).load(file, found, own, self._columns)

    def is_seekable(self, block: int) -> bool:
        return bool(self._place(block)[1].get("is_seekable"))

    def take(self, block: int, rows: list[int]) -> list[Any]:
        if not self.is_seekable(block):
            return super().take(block, rows)
        return _tar.take(*self._place(block), rows, self._columns)

    def _place(self, block: int) -> tuple[File, Scan, int]:
        """Its file, that one's scan, and its number there."""
        at = bisect_right(self._firsts, block) - 1
        return self._file(at), self._scans[at], block - self._firsts[at]

    def _named(self, values: Iterable[Any]) -> Any:
        names = [name for name, _, _ in self._sources]
        return list(values) if names == [None] else dict(zip(names, values, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Files, (self._sources, self._columns, self.transform, self._index, self._options)
