"""`index`, as token files and shards use it."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from croupier import shards, tokens
from tests.shards import writers
from tests.tokens import files


class Tokens:
    read, values = tokens.read, files.tokens_of

    def write(name, values):
        files.megatron(name, [[value] for value in values])


class Parquet:
    read, writer = shards.read, writers.parquet

    @classmethod
    def write(cls, name, values):
        cls.writer(name, [{"__key__": str(value), "txt": b"x"} for value in values])

    def values(data):
        return [int(row["__key__"]) for row in data]


class Tar(Parquet):
    writer = writers.tar


@pytest.fixture(params=[Tokens, Parquet, Tar])
def kind(request):
    for name, values in {"a": [1, 2], "b": [3]}.items():
        request.param.write(name, values)
    for path in Path().iterdir():
        os.utime(path, (10**9, 10**9))  # a clock may not tick between two writes
    return request.param


def opening(work):
    """The result, and the stems of the files that were opened."""
    with mock.patch("os.open", wraps=os.open) as spy:
        return work(), {Path(call.args[0]).name[0] for call in spy.call_args_list}


def test_a_later_start_opens_only_what_is_new_or_touched(kind):
    def start():
        data, opened = opening(lambda: kind.read("*", index="index"))
        return kind.values(data), opened

    assert start() == ([1, 2, 3], {"a", "b"})
    written = Path("index").stat()
    assert start() == ([1, 2, 3], set())
    assert Path("index").stat().st_ino == written.st_ino
    kind.write("b", [4])
    kind.write("c", [5])
    assert start() == ([1, 2, 4, 5], {"b", "c"})
    for path in Path().glob("a.*"):
        path.unlink()
    assert start() == ([4, 5], set())


def test_two_datasets_share_an_index_in_a_new_folder(kind):
    for wanted in ({"a", "b"}, set()):
        _, opened = opening(lambda: [kind.read(f"{at}.*", index=Path("new/index")) for at in "ab"])
        assert opened == wanted


@pytest.mark.parametrize("kept", [0, 5, 100])
def test_a_damaged_index_is_made_again(kind, kept):
    kind.read("*", index="index")
    os.truncate("index", kept)
    assert kind.values(kind.read("*", index="index")) == [1, 2, 3]
    assert opening(lambda: kind.read("*", index="index"))[1] == set()


def test_another_file_is_never_overwritten(kind):
    other = sorted(Path().glob("b.*"))[-1]
    before = other.read_bytes()
    with pytest.raises(ValueError, match=f"index is .*{other}, which holds something else"):
        kind.read("a.*", index=other)
    assert other.read_bytes() == before


def test_an_index_is_a_path():
    with pytest.raises(TypeError, match="index must be the path of a file to keep, got True"):
        tokens.read("a", index=True)


def test_ranks_race(kind):
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda at: kind.read("*", index=f".{at // 8}"), range(40))
        assert [kind.values(data) for data in found] == [[1, 2, 3]] * 40
    assert sorted(path.name for path in Path().glob(".*")) == [f".{at}" for at in range(5)]


def test_a_bad_file_does_not_cost_the_scans_before_it(kind):
    for path in Path().glob("b.*"):
        os.truncate(path, 1)
    with pytest.raises(ValueError, match=r"b\."):
        kind.read("*", index="index")
    assert opening(lambda: kind.read("a.*", index="index"))[1] == set()


def test_other_options_get_another_scan():
    files.bare("a", [[1, 2]])
    writers.parquet("b", writers.rows(3, size=999))
    Path("flags").write_bytes(b"\0\1")
    for _ in range(2):
        assert tokens.read("a.bin", dtype="u1", index="index").num_tokens == 4
        for masks, labels in [(None, [1, 2]), ("flags", [-100, 2])]:
            corpus = tokens.read("a.bin", dtype="u2", masks=masks, index="index")
            assert corpus.document(0, labels=True).tolist() == labels
        assert shards.read("b.*", index="index").block_bytes[0] > 3000
        assert shards.read("b.*", index="index", columns=["json"]).block_bytes[0] < 1000


def test_a_mask_that_appears_is_seen():
    tokens.read(files.datatrove("a", [[1, 2]]), index="index")
    Path("a.ds.loss").write_bytes(b"\0\1")
    assert tokens.read("a.ds", index="index").document(0, labels=True).tolist() == [-100, 2]


@pytest.mark.parametrize("kind", [Parquet, Tar], indirect=True)
def test_a_column_is_kept_until_its_file_changes(kind):
    def keys():
        return opening(lambda: shards.read("*", index="index").column("__key__").tolist())

    assert keys() == (["1", "2", "3"], {"a", "b"})
    assert keys() == (["1", "2", "3"], set())
    kind.write("b", [4])
    assert keys() == (["1", "2", "4"], {"b"})
