"""Parquet and tar shards: starting, and reading their blocks."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import webdataset

from benchmarks.measure import Row, drain, seconds
from croupier import shards


def write(folder, sizes, sample=6000):
    """The same samples as Parquet, in row groups of 50, and as tars."""
    folder.mkdir()
    rng, first = np.random.default_rng(0), 0
    for at, size in enumerate(sizes):
        keys, first = range(first, first + size), first + size
        rows = [{"__key__": f"{key:08}", "bin": rng.bytes(sample), "cls": key % 10} for key in keys]
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{at:05}.parquet", row_group_size=50)
        with webdataset.TarWriter(str(folder / f"{at:05}.tar")) as writer:
            drain(map(writer.write, rows))
    return folder


def by_blocks(pattern, index):
    data = shards.read(pattern, index=index)
    for block, size in enumerate(np.diff(data.block_starts).tolist()):
        loaded = data.load(block)
        drain(data.finish(loaded[row]) for row in range(size))


def block_rows(folder):
    write(folder, np.random.default_rng(0).integers(50, 340, 128).tolist())
    tables, tars = (sorted(map(str, folder.glob(f"*.{end}"))) for end in ("parquet", "tar"))
    parquet, whole, tar, streamed = seconds(
        lambda: by_blocks(tables, folder / "index"),
        lambda: drain(pq.read_table(path).to_pylist() for path in tables),
        lambda: by_blocks(tars, folder / "index"),
        lambda: drain(webdataset.WebDataset(tars, shardshuffle=False)),
    )
    work = "Samples of 6 kB, block by block"
    yield Row(f"{work}, Parquet: speed ÷ pyarrow's reading all into rows", whole / parquet)
    yield Row(f"{work}, indexed tars: speed ÷ webdataset's", streamed / tar)


def starting_rows(folder):
    write(folder, [20], sample=10)
    for end in ("parquet", "tar"):
        for at in range(1, 10_000):
            os.link(folder / f"00000.{end}", folder / f"{at:05}.{end}")
        pattern, index = f"{folder}/*.{end}", folder / f"{end}-index"
        shards.read(pattern, index=index)
        with mock.patch("os.open", wraps=os.open) as opened:
            shards.read(pattern, index=index)
        without, with_index = seconds(
            lambda: shards.read(pattern),  # noqa: B023
            lambda: shards.read(pattern, index=index),  # noqa: B023
            rounds=2,
        )
        work = f"Start with `index`, 10,000 `.{end}` files of 20 samples"
        yield Row(f"{work}: speed ÷ that without", without / with_index, "≥", 10)
        yield Row("The same: files opened", opened.call_count, "≤", 0, "")


def rows():
    with tempfile.TemporaryDirectory() as folder:
        yield from block_rows(Path(folder, "blocks"))
        yield from starting_rows(Path(folder, "many"))
