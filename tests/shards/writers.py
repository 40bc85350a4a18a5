"""Small shards for the tests of what reads them."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def rows(count, start=0, size=40):
    """The same in both formats."""
    return [
        {
            "__key__": f"{at:06}",
            "bin": np.random.default_rng(at).bytes(size),
            "json": json.dumps({"duration": at / 2, "by": {"name": f"n{at % 3}"}}).encode(),
        }
        for at in range(start, start + count)
    ]


def parquet(name, rows, group=4):
    pq.write_table(
        pa.Table.from_pylist(rows), path := Path(f"{name}.parquet"), row_group_size=group
    )
    return path


def tar(name, rows, compression=""):
    members = [(f"{row['__key__']}.{end}", row[end]) for row in rows for end in list(row)[1:]]
    return of_members(f"{name}.tar{'.' * bool(compression)}{compression}", members, compression)


def tar_gz(name, rows):
    return tar(name, rows, "gz")


def of_members(path, members, compression=""):
    with tarfile.open(path, f"w:{compression}") as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return Path(path)


EACH = [parquet, tar, tar_gz]


def all_of(data):
    return data.__getitems__(range(len(data)))
