"""Training from Parquet and tar shards: reads, speed, memory, starting, and what is learnt."""

import itertools
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import datasets
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import webdataset
from mnist1d.data import get_dataset_args, make_dataset

import croupier as cr
from benchmarks import streaming
from benchmarks.measure import Row, drain, seconds, standard_lengths
from benchmarks.quality import padding
from croupier import shards
from croupier._files import file
from croupier.frameworks.torch import Loader
from croupier.shards import _parquet
from tests import s3

RANKS = [1, 3, 7, 8, 16, 24, 48, 64]
# The reads of a block that a slow model of lanes gives on these ranks, and the margin allowed.
MODEL = {
    "steps of 1,024": ([1.00, 1.03, 1.10, 1.00, 1.01, 1.26, 1.52, 1.03], 0.1),
    "steps of 100": ([1.00, 1.06, 1.13, 1.07, 1.20, 1.45, 1.83, 2.34], 0.1),
    "a mix of three": ([1.00, 1.03, 1.09, 1.11, 1.23, 1.36, 1.73, 2.02], 0.15),
    "`Split(lengths)`": ([1.00, 1.13, 1.36, 1.42, 1.86, 2.34, 3.68, 4.55], 0.1),
    "`batch_by_length`": ([1.00, 1.51, 1.81, 1.07, 1.09, 1.60, 1.68, 1.14], 0.1),
}


def write(folder, sizes, sample=6000):
    """The same samples as Parquet, in row groups of 50, and as tars. It returns their paths."""
    rng, first = np.random.default_rng(0), 0
    for end in ("parquet", "tar"):
        (folder / end).mkdir(parents=True)
    for at, size in enumerate(sizes):
        keys, first = range(first, first + size), first + size
        rows = [{"__key__": f"{key:08}", "bin": rng.bytes(sample), "cls": key % 10} for key in keys]
        table = pa.Table.from_pylist(rows)
        pq.write_table(table, folder / f"parquet/{at:05}.parquet", row_group_size=50)
        with webdataset.TarWriter(str(folder / f"tar/{at:05}.tar")) as writer:
            drain(map(writer.write, rows))
    return [sorted(map(str, folder.glob(f"{end}/*"))) for end in ("parquet", "tar")]


def ours(paths, index=None, storage_options=None, **options):
    data = shards.read(paths, index=index, storage_options=storage_options)
    plan = data.shuffle().batch(streaming.BATCH * streaming.seat()[1])
    sampler = cr.Sampler(plan, split=cr.Split())
    return Loader(data, sampler, collate_fn=list, seed=None, **options)


def reading_rows(folder):
    """Every rank of each job runs, with a dataset and footers of its own."""
    folder.mkdir()
    rng, kind = np.random.default_rng(0), pa.schema({"bin": pa.binary()})
    for at, sizes in enumerate(rng.integers(150, 451, (20, 100)).tolist()):
        options = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
        with pq.ParquetWriter(folder / f"{at:02}.parquet", kind, **options) as writer:
            drain(writer.write(pa.table([[rng.bytes(512) for _ in range(n)]], kind)) for n in sizes)
    paths, counted = sorted(folder.iterdir()), multiprocessing.Value("q")
    named, read = {"a": paths[:10], "b": paths[10:16], "c": paths[16:]}, file._Handle.read

    def counting(handle, reads):
        with counted.get_lock():
            counted.value += sum(size for size, _ in reads)
        return read(handle, reads)

    def reads(plan, split, ranks, workers):
        counted.value = samples = 0
        for rank in range(ranks):
            _parquet._footer.cache_clear()
            own = shards.read(named, index=folder / "index")
            sampler = cr.Sampler(plan, split=split, rank=rank, world_size=ranks)
            with mock.patch.object(file._Handle, "read", counting):
                samples += sum(Loader(own, sampler, collate_fn=len, seed=None, num_workers=workers))
        assert len(data) <= samples < len(data) + ranks
        return counted.value / sum(path.stat().st_size for path in paths)

    data = shards.read(named, index=folder / "index")
    order, lengths = data.shuffle(lanes=64), standard_lengths(len(data))
    mixed = cr.mix([data.shuffle(part, lanes=64) for part in data.parts.values()])
    by_length = cr.batch_by_length(data.shuffle(lanes=64, window=4), lengths, 16_384)
    jobs = [(plan, cr.Split()) for plan in (order.batch(1024), order.batch(100), mixed.batch(1024))]
    jobs += [(order.batch(1024), cr.Split(lengths)), (by_length, None)]
    for workers, (name, job) in itertools.product((0, 4), zip(MODEL, jobs, strict=True)):
        found = np.array([reads(*job, ranks, workers) for ranks in RANKS])
        shown, (model, margin) = ", ".join(f"{each:.2f}" for each in found), MODEL[name]
        work = f"Bytes read ÷ stored, {name}, {workers} workers ({shown}): most above the model"
        yield Row(work, (found - model).max(), "≤", margin, "")
    yield Row("The same batches: padding", 100 * padding(by_length.tolist(), lengths), unit="%")


def speed_rows(folder, tables, tars):
    works = {
        "parquet": lambda: ours(tables, folder / "index"),
        "tar": lambda: ours(tars, folder / "index"),
        "Zephon": lambda: streaming.with_zephon(f"{folder}/parquet"),
        "`datasets` at its defaults": lambda: streaming.with_datasets(tables),
        "`datasets` at its best": lambda: streaming.with_datasets(
            tables, max_buffer_input_shards=1
        ),
        "pyarrow reading all into rows": lambda: (pq.read_table(at).to_pylist() for at in tables),
        "LitData, once converted": lambda: streaming.with_litdata(f"{folder}/litdata"),
        "`webdataset`": lambda: streaming.with_webdataset(tars),
    }
    counts = {name: sum(map(len, work())) for name, work in works.items()}
    spent = seconds(*(lambda work=work: drain(work()) for work in works.values()), rounds=3)
    rates = {name: counts[name] / each for name, each in zip(works, spent, strict=True)}
    work = "Shuffled samples of 6 kB"
    yield Row(f"{work} for each CPU second, Parquet", rates["parquet"], unit="")
    for name, target in zip([*works][2:7], (6, 6, 3, 0.6, 1), strict=True):
        yield Row(f"The same ÷ {name}", rates["parquet"] / rates[name], "≥", target)
    yield Row(f"{work}, indexed tars: ÷ `webdataset`", rates["tar"] / rates["`webdataset`"], "≥", 8)
    for name in ("parquet", "Zephon", "`datasets` at its defaults", *[*works][-2:]):
        ranks = []
        for rank in range(8):
            with streaming.as_rank(rank, 8):
                ranks.append([len(step) for step in works[name]()])
        steps, lost = [*map(len, ranks)], counts["parquet"] - sum(map(sum, ranks))
        work = f"On 8 ranks, {name} ({min(steps)} to {max(steps)} steps): samples left out"
        yield Row(work, lost, unit="")


def remote_rows(folder, tables, tars):
    """By the clock, with no workers, from the first step for a minute at most. The server runs on
    the same cores. LitData is left out, since its client refuses a server without TLS."""

    def rate(work, delay):
        server.set(delay=delay)
        next(steps := iter(work()))
        start = time.perf_counter()
        in_time = itertools.takewhile(lambda _: time.perf_counter() - start < 60, steps)
        return sum(map(len, in_time)) / (time.perf_counter() - start)

    with s3.running() as server, streaming.pointed_at(options := server.options):
        url, index = server.put(folder), folder / "index"
        signed = [server.system.url(f"{url}/tar/{Path(path).name}", 7200) for path in tars]
        works = {
            "Parquet": lambda: ours(f"{url}/parquet/*.parquet", index, options),
            "tars": lambda: ours(f"{url}/tar/*.tar", index, options),
        }
        rates = {}
        for name, work in works.items():
            work()  # which makes the index
            both = [[rate(work, delay) for delay in (0, 0.05)] for _ in range(3)]
            near, rates[name] = np.max(both, axis=0)
            yield Row(
                f"{name} from S3, 50 ms added: rate ÷ that with none", rates[name] / near, "≥", 0.8
            )
        remote = [f"{url}/parquet/{Path(path).name}" for path in tables]
        for name, own, work in [
            ("`datasets`", "Parquet", lambda: streaming.with_datasets(remote, options)),
            ("Zephon", "Parquet", lambda: streaming.with_zephon(f"{url}/parquet")),
            ("`webdataset`", "tars", lambda: streaming.with_webdataset(signed)),
        ]:
            ratio = rates[own] / rate(work, 0.05)
            yield Row(f"The same: rate from {own} ÷ that of {name}", ratio, "≥", 1)


def growth(paths, **options):
    """Of the process's resident memory over an epoch."""
    process, loader = psutil.Process(), ours(paths, **options)
    loader.dataset[0]  # pyarrow's first use
    before = process.memory_info().rss
    return max(process.memory_info().rss for _ in loader) - before


def memory_rows(folder):
    [table], _ = write(folder, [800])
    paths = [str(folder / f"{at}.parquet") for at in range(640)]
    drain(os.link(table, path) for path in paths)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        few, many = (pool.submit(growth, each).result() for each in (paths[:64], paths))
        capped = pool.submit(growth, paths, memory=2**27).result()
    yield Row("A rank's memory, 10,240 blocks ÷ 1,024", many / few, "≤", 1.2)
    yield Row("The same ÷ `memory`, by default", many / 2**32, "≤", 1)
    yield Row("The same ÷ `memory`, at 128 MiB", capped / 2**27)


def starting_rows(folder):
    for [path] in write(folder, [20], sample=10):
        end = Path(path).suffix
        drain(os.link(path, folder / f"{at:05}{end}") for at in range(10_000))
        pattern, index = f"{folder}/*{end}", folder / f"{end}-index"
        shards.read(pattern, index=index)
        with mock.patch("os.open", wraps=os.open) as opened:
            shards.read(pattern, index=index)
        without, with_index = seconds(
            lambda: shards.read(pattern),  # noqa: B023
            lambda: shards.read(pattern, index=index),  # noqa: B023
            rounds=2,
        )
        work = f"Start with `index`, 10,000 `{end}` files of 20 samples"
        yield Row(f"{work}: speed ÷ that without", without / with_index, "≥", 10)
        yield Row("The same: files opened", opened.call_count, "≤", 0, "")


def learning_rows(_):
    """MNIST-1D (Greydanus and Kobak), 80,000 rows stored by class in blocks of 250. A small MLP
    learns from steps of 128 for 4 epochs, while its rate falls to 0."""
    (settings := get_dataset_args()).num_samples = 100_000
    made = make_dataset(settings)
    stored = np.argsort(made["y"], kind="stable")
    x, y = torch.tensor(made["x"][stored]).float(), torch.tensor(made["y"][stored])
    held_out = torch.tensor(made["x_test"]).float(), torch.tensor(made["y_test"])
    data, nn = shards.Shards([250] * 320, list), torch.nn

    def loss(epoch_of, seed):
        torch.manual_seed(seed)
        hidden = nn.Linear(40, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
        model = nn.Sequential(*hidden, nn.Linear(128, 10))
        optimizer = torch.optim.Adam(model.parameters(), 5e-3)
        steps = torch.tensor([epoch_of(seed, epoch) for epoch in range(4)]).view(-1, 128)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(steps))
        for step in steps:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[step]), y[step]).backward()
            optimizer.step()
            schedule.step()
        return nn.functional.cross_entropy(model(held_out[0]), held_out[1]).item()

    def buffered(seed, epoch):
        stream = datasets.Dataset.from_dict({"at": range(len(data))}).to_iterable_dataset(320)
        (stream := stream.shuffle(seed=seed, buffer_size=64 * 250)).set_epoch(epoch)
        return [row["at"] for row in stream]

    torch.set_num_threads(1)
    whole = cr.indices(data)
    ways = [
        lambda seed, epoch: whole.shuffle(seed).tolist(epoch),
        lambda seed, epoch: data.shuffle(seed=seed, lanes=64).tolist(epoch),
        lambda seed, epoch: whole.shuffle(seed, blocks=250, window=64).tolist(epoch),
        buffered,
    ]
    full, lanes, blocks, buffer = (np.mean([loss(way, seed) for seed in range(5)]) for way in ways)
    work = f"Held-out loss ÷ a full shuffle's {full:.3f}, stored by class, 64 blocks open"
    yield Row(f"{work}: lanes", lanes / full, "≤", 1.02)
    yield Row("The same: `shuffle(blocks=)`", blocks / full)
    yield Row("The same: `datasets`' buffer", buffer / full)


def loading_rows(folder):
    tables, tars = write(folder, np.random.default_rng(0).integers(50, 340, 128).tolist())
    streaming.prepare(tables, folder)
    yield from speed_rows(folder, tables, tars)
    yield from remote_rows(folder, tables, tars)


def rows():
    for part in (loading_rows, memory_rows, starting_rows, learning_rows, reading_rows):
        with tempfile.TemporaryDirectory() as folder:
            yield from part(Path(folder, "data"))
