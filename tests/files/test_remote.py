"""Token files and shards on a real S3 server."""

import gc
import pickle
import threading
import traceback
import weakref
from pathlib import Path

import fsspec
import numpy as np
import pytest
from torch.utils.data import ConcatDataset, DataLoader

import croupier as cr
from croupier import shards, tokens
from croupier._files import file, store
from croupier.frameworks.torch import Loader
from tests.s3 import SECRET
from tests.shards import writers
from tests.tokens import files

DOCUMENTS = files.numbered([3, 0, 50, 1, 7] * 100, start=1)
ROWS = writers.rows(24, size=3000)


def plain(items):
    return [{name: np.asarray(value).tolist() for name, value in it.items()} for it in items]


def token_files(folder, url, **options):
    if not url:
        files.sentences(f"{folder}/a", DOCUMENTS[:300])
        files.datatrove(f"{folder}/b", DOCUMENTS[300:])
        (files.flat(DOCUMENTS[300:]) % 3 > 0).tofile(f"{folder}/b.ds.loss")
    return tokens.Sequences(tokens.read(f"{url or folder}/*", **options), 250, window=8)


def shard_files(folder, url, **options):
    if not url:
        for at, write in enumerate(writers.EACH):
            write(f"{folder}/{at}", ROWS[8 * at : 8 * at + 8])
        Path(folder, "_SUCCESS").touch()
    return shards.read(f"{url or folder}/*", **options)


@pytest.fixture(params=[token_files, shard_files])
def both(request, s3):
    """The dataset on disk, the URL of its files' copies, and what opens those."""
    Path("data").mkdir()
    local = request.param("data", None)
    Path("data/.hidden").write_text("no data")
    url = s3.put("data")
    return local, url, lambda **more: request.param(None, url, storage_options=s3.options, **more)


def test_the_same_items_and_digest_as_on_disk_and_no_secret_anywhere(both, s3):
    local, url, remote = both
    data, every = remote(index=f"{url}/index"), range(len(local))
    threads = set(threading.enumerate())
    assert plain(data.__getitems__(every)) == plain(local.__getitems__(every))
    assert not [each for each in set(threading.enumerate()) - threads if "Pool" in each.name]
    assert data.parts == local.parts
    assert data.claims()[0].digest == local.claims()[0].digest
    index = s3.system.cat_file(f"{url}/index")
    assert SECRET not in f"{data!r} {cr.dumps(data.parts[0])} {index}"
    s3.set()
    remote(index=f"{url}/index")
    assert s3.counts()["bytes"] == len(index)


def test_forked_and_spawned_workers(s3):
    for make in (token_files, shard_files):
        Path(make.__name__).mkdir()
    local = [make(make.__name__, None) for make in (token_files, shard_files)]
    url = s3.put(".")
    remote = [
        make(None, f"{url}/{make.__name__}", storage_options=s3.options)
        for make in (token_files, shard_files)
    ]
    wanted, chosen = ConcatDataset(local * 2), range(0, 96, 5)
    for method in ("fork", "spawn"):
        options = {"collate_fn": list, "num_workers": 1, "multiprocessing_context": method}
        [found] = DataLoader(ConcatDataset(remote + local), batch_sampler=[chosen], **options)
        assert plain(found) == plain(wanted[at] for at in chosen)


def test_a_batch_is_fetched_together(both, s3):
    local, _, remote = both
    data = remote()
    if isinstance(data, shards.Shards):
        data = shards.read([data.locate(8)[0]] * 6, storage_options=s3.options)
    s3.set(delay=0.3)
    data.__getitems__(range(0, 48, 2) if len(data) == 48 else range(len(local)))
    assert s3.counts()["most_at_once"] > 6


def test_a_loader_fetches_token_sequences_together(s3):
    local = token_files(".", None)
    data = token_files(None, s3.put("."), storage_options=s3.options)
    loader = Loader(data, cr.Sampler(data.parts[0], batch_size=len(data)))
    s3.set(delay=0.1)
    assert plain(loader) == plain(DataLoader(local, batch_size=len(local)))
    assert s3.counts()["most_at_once"] > 6


def test_dropped_connections_lose_nothing(both, s3):
    local, _, remote = both
    data, every = remote(), range(0, len(local), 4)
    s3.set(drop=2)
    assert plain(data.__getitems__(every)) == plain(local.__getitems__(every))


def test_a_failure_names_the_file_hides_the_secret_and_loses_nothing(both, s3):
    local, url, remote = both
    data, sampler = remote(), cr.Sampler(cr.indices(local), batch_size=4)
    loader = sampler.track(DataLoader(data, batch_sampler=sampler, collate_fn=list))
    steps = iter(loader)
    found = [*next(steps), *next(steps)]
    s3.set(refuse=True)
    for fail in (lambda: next(steps), remote):
        with pytest.raises(OSError, match=f"{url}/.* cannot be reached") as caught:
            fail()
        assert SECRET not in "".join(traceback.format_exception(caught.value))
    state = loader.state_dict()
    s3.set()
    loader.load_state_dict(state)
    found += [item for batch in loader for item in batch]
    assert plain(found) == plain(local.__getitems__(range(len(local))))


def test_a_download_that_always_breaks_off(s3):
    writers.tar("a", ROWS)
    data = shards.read(url := f"{s3.put('.')}/a.tar", storage_options=s3.options)
    s3.set(drop=99)
    with pytest.raises(OSError, match=f"{url} cannot be reached"):
        data[0]


CHANGES = {"cut": lambda data: data[:100], "replaced": lambda data: data[::-1], "deleted": None}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_file_that_changes_in_mid_run_is_named_and_may_be_put_back(both, s3, change):
    local, url, remote = both
    saved, every = pickle.dumps(remote()), range(0, len(local), 8)
    for path in sorted(Path("data").glob("[!._]*[!a]")):  # not the metadata
        name, before = f"{url}/{path.name}", path.read_bytes()
        s3.write(name, change(before)) if change else s3.system.rm_file(name)
        data = pickle.loads(saved)
        with pytest.raises((ValueError, FileNotFoundError), match=f"{name} (has changed|cannot)"):
            data.__getitems__(every)
        s3.write(name, before)
    assert plain(data.__getitems__(every)) == plain(local.__getitems__(every))


def test_a_forked_child_keeps_the_connections_of_its_parent(s3):
    writers.tar("a", ROWS)
    options = s3.options | {"default_block_size": 2**23}  # a file system that no other test holds
    data = shards.read(f"{s3.put('.')}/a.tar", storage_options=options)
    with store.reaching(data.locate(0)[0], options) as (system, _):
        parents = weakref.ref(system)
    del system

    def is_kept(batch):
        gc.collect()
        return batch == ROWS[:1] and parents() is not None

    assert next(iter(DataLoader(data, collate_fn=is_kept, num_workers=1)))


def test_a_new_version_with_the_same_bytes_goes_on():
    system, path = fsspec.filesystem("memory"), files.npy("a", DOCUMENTS)
    system.pipe_file(url := f"memory://{path.absolute()}", path.read_bytes())
    corpus = tokens.read(url.replace("a.npy", "*.npy"))
    system.pipe_file(url, path.read_bytes())
    assert files.tokens_of(corpus) == files.flat(DOCUMENTS).tolist()


def test_an_index_of_many_pages(s3, monkeypatch):
    monkeypatch.setattr(file, "_PAGE", 1000)
    files.sentences("a", DOCUMENTS)
    corpus = tokens.read(f"{s3.put('.')}/a", storage_options=s3.options)
    assert corpus.lengths.tolist() == list(map(len, DOCUMENTS))
    assert corpus[100:220].lengths.tolist() == list(map(len, DOCUMENTS[100:220]))


def test_a_column_and_a_block_take_few_requests(s3):
    path = writers.parquet("a", ROWS)
    data = shards.read(f"{s3.put('.')}/a.parquet", storage_options=s3.options)
    data.load(0)
    s3.set()
    assert data.load(1)[0] == ROWS[4]
    assert s3.counts()["requests"] == 2  # its bytes, and then whether the file is still the same
    s3.set()
    assert len(data.column("json")) == 24
    assert s3.counts()["bytes"] < path.stat().st_size / 10


def test_what_is_not_there(s3):
    url = s3.put(".")
    for path, message in [(f"{url}/*.tar", "no file matches"), (f"{url}/a.tar", "is missing")]:
        with pytest.raises(FileNotFoundError, match=message):
            shards.read(path, storage_options=s3.options)
    with pytest.raises(OSError, match=r"nowhere://a\.tar cannot be reached.*Protocol not known"):
        shards.read("nowhere://a.tar")
