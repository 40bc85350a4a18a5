"""Rows, blocks and columns, and the files that are refused."""

import os
import pickle
import shutil
import tarfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch.utils.data import DataLoader

import croupier as cr
from croupier import shards
from croupier._files.file import File
from croupier.shards import _parquet, _tar
from tests.shards import writers
from tests.shards.writers import all_of, of_members, parquet, rows, tar

ROWS = rows(30)
each_format = pytest.mark.parametrize("write", writers.EACH)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(_tar, "BLOCK", 8000)  # four samples


@pytest.fixture
def read_bytes(monkeypatch):
    sizes, read = [], File.read

    def counted(*args, **options):
        sizes.append(len(data := read(*args, **options)))
        return data

    monkeypatch.setattr(File, "read", counted)
    return sizes


def unequal(write):
    paths = [write("a", ROWS[:13]), write("b", []), write("c", ROWS[13:14]), write("e", ROWS[14:])]
    Path(paths[0].name.replace("a", "d", 1)).touch()
    return paths


def refused(paths, message, **options):
    with pytest.raises((TypeError, ValueError, FileNotFoundError), match=message):
        shards.read(paths, **options)


@each_format
def test_rows_by_index_in_batches_and_in_blocks(write):
    paths, data = unequal(write), shards.read("*")
    before = sorted(Path().iterdir())
    assert [data[at] for at in range(len(data))] == list(data) == ROWS
    chosen = [29, 0, 13, np.int64(0), 14, 3, 4]
    assert data.__getitems__(chosen) == [ROWS[at] for at in chosen]
    starts = data.block_starts
    assert len(starts) - 1 == len(data.block_bytes) >= (3 if write is writers.tar_gz else 9)
    for block in range(len(starts) - 1):
        loaded, wanted = data.load(block), ROWS[starts[block] : starts[block + 1]]
        assert pickle.loads(pickle.dumps([loaded[at] for at in range(len(wanted))])) == wanted
    places = [data.locate(at) for at in (0, 12, 13, 29)]
    assert places == [
        (str(paths[at].absolute()), row) for at, row in [(0, 0), (0, 12), (2, 0), (3, 15)]
    ]
    assert data.parts == [cr.indices(30)]
    assert sorted(Path().iterdir()) == before  # nothing is extracted
    for wrong in (-1, 30):
        with pytest.raises(IndexError, match=f"from 0 to 29, got {wrong}"):
            data[wrong]


def test_sources_by_name_may_differ():
    tar("a", ROWS[:9])
    parquet("b", [{"n": 1}, {"n": 2}])
    data = shards.read({"books": "*.tar", "web": [Path("b.parquet")] * 2})
    assert data.parts == {"books": cr.indices(9), "web": cr.indices(4, start=9)}
    assert (data[8], data[12]) == (ROWS[8], {"n": 2})
    assert [(each.paths, each.count) for each in data.claims()] == [
        (["*.tar"], 1),
        (["b.parquet"] * 2, 2),
    ]


def key_of(row):
    return int(row.pop("__key__"))


def test_workers_read_and_transform():
    paths = {write.__name__: write("a", ROWS) for write in writers.EACH}
    data = pickle.loads(pickle.dumps(shards.read(paths, transform=key_of)))
    order = cr.indices(90).shuffle()
    assert data[0] == data[0] == 0
    sampler = cr.Sampler(order, batch_size=7)
    loader = DataLoader(data, batch_sampler=sampler, num_workers=2)
    assert [key for batch in loader for key in batch.tolist()] == (order.to_numpy() % 30).tolist()


@each_format
def test_threads_load_blocks(write):
    unequal(write)
    data = shards.read("*")
    chosen = np.random.default_rng(0).integers(0, 30, 200).tolist()

    def row_of(index):
        block = np.searchsorted(data.block_starts, index, "right") - 1
        return data.load(block)[index - data.block_starts[block]]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(row_of, chosen)) == [ROWS[at] for at in chosen]


@each_format
def test_columns(write):
    unequal(write)
    data = shards.read("*", columns=["json", "__key__"])
    assert all_of(data) == [{"__key__": row["__key__"], "json": row["json"]} for row in ROWS]
    assert data.column("__key__").tolist() == [row["__key__"] for row in ROWS]
    refused("*", r"a\.\S+ has no column 'jpg', but.*'json'", columns=["bin", "jpg"])
    with pytest.raises(ValueError, match=r"a\.\S+ has no column 'jpg'"):
        data.column("jpg")


def test_fields_of_json_members():
    data = shards.read([tar("a", ROWS), tar("b", [{"__key__": "x", "json": b'{"duration": 7}'}])])
    assert data.column("json.duration").tolist() == [*np.arange(30) / 2, 7]
    assert shards.read("a.tar").column("json.by.name")[:4].tolist() == ["n0", "n1", "n2", "n0"]
    members = [
        ("a.json", b'{"n": 1}'),
        ("b.txt", b""),
        ("c.json", b"[]"),
        ("c.x.json", b'{"n": 2}'),
    ]
    data = shards.read(of_members("c.tar", members))
    np.testing.assert_equal(data.column("json.n"), [1, np.nan, np.nan])
    np.testing.assert_equal(data.column("x.json.n"), [np.nan, np.nan, 2])
    with pytest.raises(ValueError, match=r"d\.tar cannot be read: Expecting"):
        shards.read(of_members("d.tar", [("a.json", b"{")])).column("json.n")


@pytest.mark.parametrize(("write", "name"), [(parquet, "__key__"), (tar, "json.duration")])
def test_a_column_reads_little_else(write, name, read_bytes):
    data = shards.read(path := write("a", rows(20, size=200_000)))
    read_bytes.clear()
    assert len(data.column(name)) == 20
    assert sum(read_bytes) < path.stat().st_size / 10


@each_format
def test_reading_in_turn_reads_each_block_once(write, read_bytes):
    data = shards.read(path := write("a", rows(20, size=20_000)))
    read_bytes.clear()
    assert len(list(data)) == 20
    assert 0.9 < sum(read_bytes) / path.stat().st_size < 1.01


def test_one_sample_of_a_plain_tar_is_read_by_itself(read_bytes):
    data = shards.read([tar("a", ROWS), writers.tar_gz("a", ROWS), parquet("a", ROWS[:1])])
    read_bytes.clear()
    assert (data[9], read_bytes) == (ROWS[9], [2048])
    assert [data.is_seekable(block) for block in (7, 8, 9)] == [True, False, False]


@pytest.mark.parametrize(
    "values",
    [
        [b"%d" % at * 500 for at in range(2000)],
        ["a prompt " * 500] * 2000,
        [b"%d" % (at // 20) * 30_000 for at in range(200)],
        [list(range(300))] * 2000,
        [{"names": ["x" * 300] * 9}] * 2000,
    ],
    ids=["distinct", "repeated", "long and repeated", "tokens", "nested"],
)
def test_a_block_takes_about_the_memory_that_was_said(values):
    data = shards.read(parquet("a", [{"value": value} for value in values], group=2000))
    before = pa.total_allocated_bytes()
    tracemalloc.start()
    (block := data.load(0))[0]  # a small one is decoded only now
    taken = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - before
    tracemalloc.stop()
    assert 0.5 < taken / (data.block_bytes[0] + 2**12) < 1.5
    assert block[len(values) - 1] == {"value": values[-1]}


def test_a_loaded_block_needs_its_file_no_more_and_threads_may_share_it(read_bytes):
    data = shards.read(parquet("a", ROWS, group=len(ROWS)))
    blocks = [data.load(0) for _ in range(50)]
    _parquet._footer.cache_clear()
    read_bytes.clear()
    with ThreadPoolExecutor(8) as pool:
        assert all([*pool.map(block.__getitem__, range(30))] == ROWS for block in blocks)
    assert not read_bytes


def test_an_empty_row_group():
    table = pa.Table.from_pylist(ROWS[:4])
    with pq.ParquetWriter("a.parquet", table.schema) as writer:
        for part in (table[:0], table[:3], table[:0], table[3:]):
            writer.write(part)
    data = shards.read("a.parquet")
    assert (all_of(data), data.locate(3)[1]) == (ROWS[:4], 3)
    assert len(data.column("bin")) == 4
    assert data.load(2) is not None


def test_tars_that_were_joined_and_members_that_are_no_samples():
    others = [
        ("__meta__/a.json", b"1"),
        ("in/._b.txt", b"2"),
        (".DS_Store", b"3"),
        ("README", b"4"),
    ]
    first = of_members("1.tar", [("in/b.cls", b"5"), *others, ("in/b.txt", b"")]).read_bytes()
    Path("A.TAR").write_bytes(first + tar("2", ROWS[:2]).read_bytes())
    assert all_of(shards.read("A.TAR")) == [{"__key__": "in/b", "cls": b"5", "txt": b""}, *ROWS[:2]]


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_member_beyond_8_gib(form):
    member, last = tarfile.TarInfo("a.bin"), tar("last", ROWS[:1]).read_bytes()
    member.size = 2**33
    with Path("a.tar").open("wb") as file:
        file.write(member.tobuf(form))
        file.seek(member.size, os.SEEK_CUR)
        file.write(last)
    data = shards.read("a.tar")
    assert (data.block_bytes[0] // 2**20, data[1]) == (2**13, ROWS[0])


def test_members_that_lie_apart_or_come_twice():
    of_members("a.tar", [("x.jpg", b""), ("y.jpg", b""), ("x.cls", b"")])
    refused("a.tar", r"a\.tar .*x\.cls lies apart from the rest of x.*--sort=name")
    refused(of_members("b.tar", [("x.jpg", b""), ("x.JPG", b"")]), r"b\.tar .*x\.jpg twice")


@each_format
@pytest.mark.parametrize("kept", [1, 3, 100, 512, 1024, 2048, 2050])
def test_a_file_that_was_cut_short(write, kept):
    os.truncate(path := write("a", rows(30, size=400)), kept)
    refused("*", f"{path} (cannot be read|does not end as a Parquet file does)")


@each_format
def test_a_file_that_is_damaged_within(write):
    data = bytearray((path := write("a", rows(300))).read_bytes())
    data[2048:2560] = b"\xff" * 512
    path.write_bytes(data)
    with pytest.raises(ValueError, match=f"{path} (cannot be read|is damaged)"):
        all_of(shards.read(path))


def test_a_row_group_that_was_damaged_is_read_again():
    path = parquet("a", expected := rows(300))
    whole, chunk = path.read_bytes(), pq.read_metadata(path).row_group(10).column(0)
    at = chunk.dictionary_page_offset
    path.write_bytes(whole[:at] + b"\xff" * 30 + whole[at + 30 :])
    data = shards.read(path)
    with pytest.raises(ValueError, match=f"{path} is damaged"):
        data[40]
    path.write_bytes(whole)
    assert data[40] == expected[40]


def test_a_damaged_footer():
    data = (path := parquet("a", ROWS)).read_bytes()
    path.write_bytes(data[:-300] + data[-8:])
    refused(path, "a.parquet is damaged")


@each_format
@pytest.mark.parametrize("is_pickled", [False, True])
def test_a_touch_is_nothing_and_a_change_is_named(write, is_pickled):
    data = shards.read(path := write("a", ROWS))
    data.load(0)
    data = pickle.loads(pickle.dumps(data)) if is_pickled else data
    os.utime(path, (1, 1))
    assert data.load(0)[0] == ROWS[0]
    write("a", rows(30, start=30))
    with pytest.raises(ValueError, match=f"{path} has changed"):
        data.load(0)


def test_differing_schemas():
    parquet("a", [{"n": 1, "text": "a"}])
    parquet("b", [{"text": None, "n": 0.5}])
    assert all_of(shards.read("*")) == [{"n": 1, "text": "a"}, {"n": 0.5, "text": None}]
    parquet("c", [{"n": 1}])
    refused("*", r"c\.parquet has other columns than .*a\.parquet: only one has \['text'\]")
    assert len(shards.read("*", columns=["n"])) == 3
    parquet("c", [{"n": "1", "text": "a"}])
    refused("*", r"c\.parquet has other columns.*Field n has incompatible types")


def test_bad_arguments():
    Path("notes.md").write_text("# Shards, as they were written")
    Path("notes.tar").write_text("# Shards" * 999)
    refused("web/*.parquet", r"no file matches web/\*\.parquet")
    refused({"web": []}, r"paths\['web'\] is empty")
    refused({}, "paths must be a list")
    refused(".", "a folder needs a pattern")
    refused("notes.md", "notes.md does not end as a Parquet file does.*leave it out")
    refused("notes.tar", "notes.tar .*no tar's header at byte 0")
    refused(parquet("a", ROWS), "columns must be a list", columns="bin")
    refused("a.parquet", "columns must be one or more names", columns=[])
    refused("a.parquet", "transform must be a function", transform="decode")
    refused("a.parquet", "storage_options must be a dict, got str$", storage_options="secret")


@each_format
def test_the_origin_knows_its_files_wherever_they_lie(write):
    a, b = write("a", ROWS[:9]), write("b", ROWS[9:18])
    [origin] = shards.read("[ab]*", columns=["bin"]).claims()
    assert origin == (0, 18, origin.digest, 2, ["[ab]*"], {"columns": ["bin"]}, {})
    assert shards.read([shutil.copy(a, f"moved-{a}"), b]).claims()[0].digest == origin.digest
    assert shards.read([b, a]).claims()[0].digest != origin.digest


def numbers(block):
    return ({"n": 10 * block + at} for at in range([3, 0, 2][block]))


def test_any_other_store():
    data = shards.Shards([3, 0, 2], numbers, transform=lambda row: row.pop("n"))
    assert list(data) == all_of(data) == data.column("n").tolist() == [0, 1, 2, 20, 21]
    assert (data.locate(3), data.parts) == ((2, 0), [cr.indices(5)])
    plain = shards.Shards(np.array([3, 0, 2]), numbers)
    plain[4]["n"] = None
    assert plain[4] == pickle.loads(pickle.dumps(plain))[4] == {"n": 21}
    with pytest.raises(ValueError, match=r"load\(0\) gave 3 rows, but sizes says 4"):
        shards.Shards([4], numbers)[0]
    with pytest.raises(TypeError, match="load must be a function"):
        shards.Shards([4], [[1, 2, 3, 4]])


def test_a_batch_reads_through_a_subclass():
    class Negated(shards.Shards):
        def __getitem__(self, index):
            return -super().__getitem__(index)["n"]

    assert all_of(Negated([3], numbers)) == [0, -1, -2]


def test_a_transform_may_change_its_row_at_any_depth():
    def shifted(row):
        row["objects"]["boxes"][0][0] += 1
        return row["objects"]

    path = parquet("a", [{"image": bytes(9000), "objects": {"boxes": [[0, 5]]}}])
    data = shards.read(path, transform=shifted)
    assert [*data.__getitems__([0, 0]), data[0]] == [{"boxes": [[1, 5]]}] * 3


def test_a_folders_summary_of_footers_has_no_rows():
    footer = pq.read_metadata(path := parquet("part", ROWS))
    footer.set_file_path(path.name)
    pq.write_metadata(pq.read_schema(path), "_metadata", metadata_collector=[footer])
    Path("_SUCCESS").touch()
    assert all_of(shards.read("*")) == ROWS
