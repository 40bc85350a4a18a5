"""Packs with slack and with two limits, batches from shards, and what each batcher holds."""

import tempfile
import tracemalloc
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from seqpacker import Packer

import croupier as cr
from benchmarks.measure import Row, real_table, seconds, standard_lengths
from benchmarks.quality import first_fit_decreasing, mates_kept, padding

BUDGET, CAPACITY, SLACK = 16_384, 4096, 0.01
ROW_GROUPS, ROWS, OPEN, RANKS = 100, 2000, 4, 4


def planned(batch, values, limit, **options):
    """Construction, and one epoch's plan."""
    plan = batch(cr.indices(len(values)).shuffle(), values, limit, **options)
    plan.take([0])
    return plan


def graphs(count, least, most):
    """Nodes, and from `least` to `most` edges for each."""
    random = np.random.default_rng(1)
    nodes = random.lognormal(3.2, 0.5, count).clip(2, 250).astype(int)
    return np.column_stack([nodes, (nodes * random.uniform(least, most, count)).astype(int)])


def tokens_and_images(count):
    images = np.random.default_rng(1).poisson(1, count).clip(max=8)
    return np.column_stack([standard_lengths(count), images])


def slack_rows():
    table = real_table("openchat_v1_token_lengths")
    openchat = None if table is None else table["num_tokens"].to_numpy()
    for title, lengths, capacity, most in [
        ("OpenChat to 8,192", openchat, 8192, 2),
        ("OpenChat to 32,768", openchat, 32_768, 6),
        ("10^4 samples", standard_lengths(10**4), CAPACITY, 3),
        ("10^5 samples", standard_lengths(10**5), CAPACITY, 0.5),
    ]:
        for slack, target in [(0, ()), (SLACK, ("≤", most))]:
            kept = None
            if lengths is not None:
                plan = planned(cr.pack, lengths, capacity, slack=slack)
                kept = 100 * mates_kept(plan.tolist(), plan.tolist(1))[0]
            work = f"`pack(slack={slack})`, {title}: a sample's mates kept next epoch"
            yield Row(work, kept, *target, unit="%")
    lengths = standard_lengths()
    ours, seqpacker = seconds(
        lambda: planned(cr.pack, lengths, CAPACITY, slack=SLACK),
        lambda: Packer(CAPACITY).pack(lengths),
        rounds=3,
    )
    yield Row(f"`pack(slack={SLACK})`: speed ÷ seqpacker's", seqpacker / ours, "≥", 1)


def two_limit_rows():
    for title, columns, capacities, sign in [
        ("graphs of 2 to 2.3 edges a node", graphs(10**5, 2, 2.3), [512, 1100], "≤"),
        ("graphs of 1 to 8 edges a node", graphs(10**5, 1, 8), [512, 2304], "<"),
        ("tokens and images", tokens_and_images(10**5), [CAPACITY, 10], "<"),
    ]:
        packs, work = len(planned(cr.pack, columns, capacities)), f"`pack`, 10^5 {title}: packs"
        first_fit = min(first_fit_decreasing(columns, capacities, by) for by in (np.max, np.sum))
        bound = np.ceil(columns.sum(axis=0) / capacities).max()
        yield Row(f"{work} ÷ first-fit decreasing's", packs / first_fit, sign, 1)
        yield Row(f"{work} over the lower bound", 100 * (packs / bound - 1), unit="%")


def reads_of(path, plan, epoch):
    """How often the job reads each row group, where a rank keeps the last few."""
    reads = 0
    for rank in range(RANKS):
        read = lru_cache(OPEN)(pq.ParquetFile(path).read_row_group)
        sampler = cr.Sampler(plan, rank=rank, world_size=RANKS)
        sampler.set_epoch(epoch)
        for batch in sampler:
            for index in batch:
                assert read(index // ROWS)["id"][index % ROWS].as_py() == index
        reads += read.cache_info().misses
    return reads / ROW_GROUPS


def parquet_rows():
    lengths = standard_lengths(ROW_GROUPS * ROWS)
    order = cr.indices(lengths).shuffle(blocks=ROWS, window=OPEN)
    whole = cr.batch_by_length(order, lengths, BUDGET)
    windowed = cr.batch_by_length(order, lengths, BUDGET, window=OPEN * ROWS)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "samples.parquet"
        table = pa.table({"id": np.arange(len(lengths)), "length": lengths})
        pq.write_table(table, path, row_group_size=ROWS)
        for title, plan, target in [
            ("`batch_by_length`", whole, ()),
            ("with `window`", windowed, ()),
            ("with `window` and `interleave`", windowed.interleave(RANKS), ("≤", 1.3)),
        ]:
            reads = max(reads_of(path, plan, epoch) for epoch in range(4 if target else 1))
            yield Row(f"Parquet on {RANKS} ranks, {title}: reads of a row group", reads, *target)
    for title, plan in [("`batch_by_length`", whole), ("with `window`", windowed)]:
        yield Row(f"Parquet, {title}: padding", 100 * padding(plan.tolist(), lengths), unit="%")


def held(work):
    """The bytes that its result keeps, and those at its peak."""
    tracemalloc.start()
    try:
        _result = work()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def scale_rows():
    def groups(count):
        return standard_lengths(count) % 3

    by_length = cr.batch_by_length, standard_lengths, BUDGET
    packs, window = (cr.pack, standard_lengths, CAPACITY), {"window": OPEN * ROWS}
    for title, (batch, make, limit), options in [
        ("`batch_by_length(min_size=2)`", by_length, {"min_size": 2}),
        ("`batch_by_length(window=)`", by_length, window),
        ("`batch_by_group(window=)`", (cr.batch_by_group, groups, {0: 16, 1: 32, 2: 64}), window),
        (f"`pack(slack={SLACK})`", packs, {"slack": SLACK}),
        ("`pack(keep_order=True)`", packs, {"keep_order": True}),
        ("`pack`, tokens and images", (cr.pack, tokens_and_images, [CAPACITY, 10]), {}),
    ]:
        works = [partial(planned, batch, make(count), limit, **options) for count in (10**5, 10**6)]
        small, large = seconds(*works, rounds=3)
        at_rest, at_peak = held(works[1])
        yield Row(f"{title}, 10^6 samples: time ÷ that of 10^5", large / small, "≤", 15)
        yield Row(f"{title}: memory a sample, at rest", at_rest / 10**6, unit=" B")
        yield Row(f"{title}: memory a sample, at its peak", at_peak / 10**6, unit=" B")

    rows = np.random.default_rng(0).integers(1, [2048, 20_000], (10**6, 2))
    works = (partial(planned, cr.pack, rows[:count], [8192, 80_000]) for count in (10**5, 10**6))
    small, large = seconds(*works, rounds=2)
    work = "`pack`, two limits and nearly all rows different"
    yield Row(f"{work}, 10^6 samples: time ÷ that of 10^5", large / small, "≤", 15)


def rows():
    yield from slack_rows()
    yield from two_limit_rows()
    yield from parquet_rows()
    yield from scale_rows()
