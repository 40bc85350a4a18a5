"""What is known of files without opening them: their scans, and what stands for them all."""

import contextlib
import hashlib
import json
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

from croupier._files.store import Listed, Store, is_url, reaching, together

Job: TypeAlias = tuple[str, list[Listed]]  # a purpose, and the files that it reads

_FAMILY, _FORMAT = b'["croupier index", ', 1


def digest(values: Iterable[Any]) -> str:
    """States hold it, so it must stay as it is."""
    return hashlib.sha256(json.dumps(list(values)).encode()).hexdigest()[:32]


def scans(store: Store, jobs: list[Job], scan: Callable[[int], Any]) -> list[Any]:
    """`scan(at)` for each job. The store's index keeps it, as JSON, until a file is touched."""
    known = _load(store)
    keys = [f"{purpose} {files[0].path}" for purpose, files in jobs]
    seen = [" ".join(f"{each.size}:{each.version}" for each in files) for _, files in jobs]
    stale = [at for at, key in enumerate(keys) if known.get(key, [0])[0] != seen[at]]

    def make(at: int) -> None:
        known[keys[at]] = [seen[at], scan(at)]

    try:
        together(make, stale, any(is_url(jobs[at][1][0].path) for at in stale))
    finally:  # one bad file must not cost the scans of the others
        if stale and store.index:
            _save(store.index, json.dumps(["croupier index", _FORMAT, known]).encode(), store)
    return [known[key][1] for key in keys]


def _load(store: Store) -> dict[str, Any]:
    data = b""
    with contextlib.suppress(FileNotFoundError):
        if store.index and is_url(store.index):
            with reaching(store.index, store.options) as (system, path):
                data = system.cat_file(path)
        elif store.index:
            data = Path(store.index).read_bytes()
    if not _FAMILY.startswith(data[: len(_FAMILY)]):
        raise ValueError(f"index is {store.index}, which holds something else; name a new file")
    try:
        _, number, known = json.loads(data)
    except ValueError:
        return {}
    return known if number == _FORMAT else {}


def _save(index: str, data: bytes, store: Store) -> None:
    """Ranks may race: each puts a whole file in place, and any of them is right."""
    if is_url(index):
        with reaching(index, store.options) as (system, path):
            system.pipe_file(path, data)
    else:
        draft = Path(index).with_name(f".{Path(index).name}.{uuid.uuid4().hex}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(data)
        draft.replace(index)
