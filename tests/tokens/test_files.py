"""Files that change, and files that are shared by threads and processes."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from croupier import tokens
from croupier._files import file as _files
from tests.tokens import files
from tests.tokens.files import documents_of, flat, numbered, tokens_of

DOCUMENTS = numbered([3, 0, 5, 1, 0, 4] * 500)
OTHERS = numbered([4, 0, 1, 5, 0, 3] * 500, start=1)
each_file = pytest.mark.parametrize(("write", "name"), files.EACH_FILE)


def written_long_ago(write):
    """With files of the same sizes in new/. A clock may not tick between two writes."""
    Path("new").mkdir()
    write("new/a", OTHERS)
    path = write("a", DOCUMENTS)
    for each in Path().glob("a.*"):
        os.utime(each, (10**9, 10**9))
    return path


def close_all_files():
    path = files.npy("filler", [[1]])
    tokens_of(tokens.read([path] * _files.MOST_OPEN))


CHANGES = {
    "cut short": lambda name: os.truncate(name, 200),
    "overwritten": lambda name: shutil.copyfile(f"new/{name}", name),
    "renamed over": lambda name: Path("new", name).replace(name),
    "deleted": lambda name: Path(name).unlink(),
}


@each_file
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("when", ["open", "closed", "pickled"])
def test_a_file_that_changes_is_named(write, name, change, when):
    data = tokens.Sequences(tokens.read(written_long_ago(write)), 13)
    saved = pickle.dumps(data)
    data[0]
    if when == "closed":
        close_all_files()
    change(name)
    if when == "pickled":
        data = pickle.loads(saved)
    with pytest.raises((ValueError, FileNotFoundError), match=name):
        data[400]


@each_file
def test_a_replacement_with_the_same_size_and_time_gives_no_wrong_token(write, name):
    corpus = tokens.read(written_long_ago(write))
    tokens_of(corpus)
    os.utime(f"new/{name}", (10**9, 10**9))
    Path(name).rename("old")
    Path("new", name).replace(name)
    assert tokens_of(corpus) == flat(DOCUMENTS).tolist()  # the old file is still open
    close_all_files()
    with pytest.raises(ValueError, match=f"{name} has changed"):
        tokens_of(corpus)


@each_file
@pytest.mark.parametrize("when", ["open", "closed", "pickled"])
def test_a_file_that_is_touched_or_copied_goes_on(write, name, when):
    corpus = tokens.read(written_long_ago(write))
    for _ in range(2):
        assert tokens_of(corpus) == flat(DOCUMENTS).tolist()
        if when == "closed":
            close_all_files()
        corpus = pickle.loads(pickle.dumps(corpus)) if when == "pickled" else corpus
        Path(name).touch()
        assert tokens_of(corpus) == flat(DOCUMENTS).tolist()
        shutil.copy(name, "copy")
        Path("copy").replace(name)


def test_a_file_that_keeps_its_ends_is_told_by_its_middle():
    corpus = tokens.read(files.npy("a", numbered([60_000])))
    files.patch("a.npy", 30_000, bytes(60_000))
    with pytest.raises(ValueError, match=r"a\.npy has changed"):
        tokens_of(corpus)


@each_file
def test_a_pickle_opens_a_copy_of_its_files_from_any_folder(write, name, monkeypatch):
    corpus = tokens.read(written_long_ago(write))
    saved, wanted = pickle.dumps(corpus[:9]), documents_of(corpus[:9])
    assert len(saved) < 1000
    shutil.copyfile(name, "copy")
    Path("copy").replace(name)
    monkeypatch.chdir("new")
    assert documents_of(pickle.loads(saved)) == wanted


@pytest.mark.skipif(sys.platform == "win32", reason="cannot open a folder")
def test_a_failure_of_the_storage_names_the_file():
    corpus, folder = tokens.read(files.npy("a", DOCUMENTS)), os.open(".", os.O_RDONLY)
    tokens_of(corpus)
    os.dup2(folder, corpus._shelf._shard(0)._file._handle.descriptor)
    os.close(folder)
    with pytest.raises(OSError, match=r"a\.npy"):
        tokens_of(corpus)


def test_neighbouring_documents_take_one_read(monkeypatch):
    data = tokens.Sequences(tokens.read(files.megatron("a", DOCUMENTS)), 100, window=1)
    reads, read = [], _files.File.read
    monkeypatch.setattr(_files.File, "read", lambda *args, gap: reads.append(args) or read(*args))
    data[7]
    assert [where for file, *where in reads if file.path.endswith(".bin")] == [[(200, 1400)]]


def test_a_sequence_that_leaps_between_shards_reads_each_once(monkeypatch):
    corpus = tokens.read([files.megatron(at, DOCUMENTS[50 * at : 50 * at + 50]) for at in range(3)])
    data = tokens.Sequences(corpus, corpus.num_tokens)
    wanted = tokens.Sequences(files.in_memory(DOCUMENTS[:150]), corpus.num_tokens)[0]["input_ids"]
    reads, read = [], _files.File.read
    monkeypatch.setattr(_files.File, "read", lambda *args, gap: reads.append(args) or read(*args))
    assert data[0]["input_ids"].tolist() == wanted.tolist()
    assert [Path(file.path).name for file, *_ in reads] == ["0.bin", "1.bin", "2.bin"]


@pytest.mark.skipif(sys.platform != "linux", reason="counts the entries of /proc")
def test_few_files_stay_open_and_none_outlives_its_corpus():
    def count():
        return sum(Path.cwd() in each.resolve().parents for each in Path("/proc/self/fd").iterdir())

    corpus = tokens.read([files.megatron(at, [[at]]) for at in range(200)])
    assert tokens_of(corpus) == list(range(200))
    assert 0 < count() <= _files.MOST_OPEN
    del corpus
    assert count() == 0


def test_threads_share_a_corpus_while_its_files_open_and_close(monkeypatch):
    monkeypatch.setattr(_files, "MOST_OPEN", 3)
    monkeypatch.setattr(_files, "_opened", type(_files._opened)())
    paths = [files.megatron(at, DOCUMENTS[60 * at : 60 * at + 60]) for at in range(50)]
    data = pickle.loads(pickle.dumps(tokens.Sequences(tokens.read(paths), 13, window=16)))
    wanted = tokens.Sequences(files.in_memory(DOCUMENTS), 13, window=16)
    indices = np.random.default_rng(0).permutation(len(data))
    with ThreadPoolExecutor(8) as pool:
        for index, item in zip(indices, pool.map(data.__getitem__, indices), strict=True):
            assert item["input_ids"].tolist() == wanted[index]["input_ids"].tolist()


@pytest.mark.skipif(sys.platform == "win32", reason="has no fork and no ulimit")
def test_ten_thousand_shards_in_loader_workers():
    job = [sys.executable, "-m", "tests.tokens.many_shards", Path.cwd()]
    done = subprocess.run(job, cwd=Path(__file__).parents[2], capture_output=True, timeout=300)
    assert done.stdout.split() == [b"fork", b"512", b"spawn", b"512"], done.stderr.decode()


def test_importing_croupier_leaves_tokens_out_and_tokens_needs_numpy_alone():
    files.npy("a", [[7]])
    script = """
import sys, croupier
assert not [name for name in sys.modules if name.startswith("croupier") and "tokens" in name]
before = set(sys.modules)
from croupier import tokens
assert tokens.read("a.npy", index="index").document(0).tolist() == [7]
added = {name.partition(".")[0] for name in set(sys.modules) - before}
assert added - sys.stdlib_module_names <= {"croupier", "numpy"}, added
assert [name for name in dir(tokens) if name[0] != "_"] == ["Corpus", "Sequences", "read"]
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
