"""Shards from the writers that people use, against what their own readers read."""

import datetime
import decimal
import shutil
import subprocess
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset

from croupier import shards
from tests.shards.writers import all_of

ROWS = [
    {
        "id": at,
        "text": "é" * at if at % 5 else None,
        "lang": ["en", "fr"][at % 2],
        "image": {"bytes": bytes(range(at)), "path": f"{at}.png"},
        "turns": [{"role": "user", "ids": list(range(turn))} for turn in range(at % 3)],
        "a.b": at / 4,
    }
    for at in range(23)
]


def by_datasets(path):
    import datasets

    datasets.Dataset.from_list(ROWS).to_parquet(path, batch_size=5)
    return datasets.Dataset.from_parquet(path, cache_dir="cache").to_list()


def by_pandas(path):
    pd.DataFrame(ROWS).astype({"lang": "category"}).to_parquet(path, row_group_size=5)
    return pa.Table.from_pandas(pd.read_parquet(path)).to_pylist()


def by_duckdb(path):
    duckdb.from_arrow(pa.Table.from_pylist(ROWS)).write_parquet(path, compression="zstd")
    found = duckdb.read_parquet(path)
    return [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]


@pytest.mark.parametrize("write", [by_datasets, by_pandas, by_duckdb])
def test_parquet(write):
    theirs, data = write("a.parquet"), shards.read("a.parquet")
    assert all_of(data) == theirs == ROWS
    chosen = shards.read("a.parquet", columns=["turns", "a.b"])
    assert all_of(chosen) == [{"turns": row["turns"], "a.b": row["a.b"]} for row in ROWS]
    for name in ("id", "lang", "a.b", "text"):
        assert data.column(name).tolist() == [row[name] for row in ROWS]
    assert data.column("image.path").tolist() == [row["image"]["path"] for row in ROWS]


def test_parquet_of_three_writers_is_one_source():
    for write in (by_datasets, by_pandas, by_duckdb):
        write(f"{write.__name__}.parquet")
    data = shards.read("*.parquet")
    assert all_of(data) == ROWS * 3
    assert data.column("lang").tolist() == [row["lang"] for row in ROWS] * 3


@pytest.mark.parametrize(
    "options",
    [
        {"version": "1.0", "use_deprecated_int96_timestamps": True},
        {"data_page_version": "2.0", "write_page_index": True, "write_page_checksum": True},
        {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}},
        {"dictionary_pagesize_limit": 8, "write_batch_size": 2, "store_schema": False},
    ],
)
def test_rarer_types_and_encodings(options):
    table = pa.table(
        {
            "text": [f"t{at}" for at in range(9)],
            "when": [datetime.datetime(2020, 1, 1 + at) for at in range(9)],
            "price": [decimal.Decimal(at) / 4 for at in range(9)],
            "tags": pa.array([[("k", "v")]] * 9, pa.map_(pa.string(), pa.large_binary())),
            "vector": pa.array([[1.0, 2.0]] * 9, pa.list_(pa.float32(), 2)),
            "names": pa.array([["a", "b"]] * 9, pa.list_(pa.string(), 2)),
            "json": pa.array(['{"a": 1}'] * 9, pa.json_()),
            "view": pa.array(["v"] * 9, pa.string_view()),
            "nothing": pa.nulls(9),
        }
    )
    pq.write_table(table, "a.parquet", row_group_size=6, **options)
    assert all_of(shards.read("a.parquet")) == pq.read_table("a.parquet").to_pylist()


def as_webdataset_reads(path):
    found = webdataset.WebDataset(str(path), shardshuffle=False)
    return [{k: v for k, v in row.items() if k == "__key__" or k[:2] != "__"} for row in found]


KEYS = ["plain", "v1.2/in a folder", "café/字", "deep/" * 25 + "x", "long" * 40]


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tgz", "a.tar.xz", "a.tar.bz2"])
def test_webdataset(name):
    with webdataset.TarWriter(name, format="PAX_FORMAT") as writer:  # for the long names
        for at, key in enumerate(KEYS):
            sample = {"cls": at, "json": {"n": [at]}, "seg.npy": np.arange(at), "txt": "é" * at}
            writer.write({"__key__": key, **sample})
    data = shards.read(name)
    assert all_of(data) == as_webdataset_reads(name)
    assert data.column("__key__").tolist() == KEYS
    assert data.column("cls").tolist() == list(range(5))
    assert data.column("txt").tolist() == ["é" * at for at in range(5)]


def gnu_tar(*arguments):
    program = shutil.which("tar")
    if not program or b"GNU" not in subprocess.check_output([program, "--version"]):
        pytest.skip("needs GNU tar")
    subprocess.run([program, "-C", "in", *arguments], check=True)


@pytest.mark.parametrize("form", ["gnu", "oldgnu", "posix", "ustar", "v7"])
@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_gnu_tar(form, name):
    keys = KEYS[: {"ustar": 4, "v7": 3}.get(form)]
    for at, key in enumerate(keys):
        Path("in", key).parent.mkdir(parents=True, exist_ok=True)
        for suffix, size in {"JPG": 512 * at, "left.depth.png": 513}.items():
            Path("in", f"{key}.{suffix}").write_bytes(np.random.default_rng(at).bytes(size))
    Path("in/LICENSE").write_text("No sample")
    gnu_tar("-caf", name, "--sort=name", f"--format={form}", ".")
    data = shards.read(name)
    found = all_of(data)
    assert sorted(row["__key__"] for row in found) == sorted(f"./{key}" for key in keys)
    assert found == as_webdataset_reads(name) == [data.load(0)[at] for at in range(len(keys))]


@pytest.mark.parametrize("kind", ["hard link", "link", "sparse", "sparse in posix"])
def test_a_member_whose_bytes_are_elsewhere_is_not_dropped(kind):
    Path("in").mkdir()
    Path("in/a.bin").write_bytes(b"a")
    if "link" in kind:
        (Path.hardlink_to if "hard" in kind else Path.symlink_to)(Path("in/b.bin"), "in/a.bin")
    else:
        with Path("in/b.bin").open("wb") as file:
            file.truncate(10**6)
    gnu_tar("-cSf", "a.tar", f"--format={'posix' if 'posix' in kind else 'gnu'}", "a.bin", "b.bin")
    with pytest.raises(ValueError, match=r"a\.tar .*b\.bin is a link, or is sparse"):
        shards.read("a.tar")
