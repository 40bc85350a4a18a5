"""Batches without duplicates, fixed shapes, stable splits and mixes without replacement."""

import hashlib
import tracemalloc
from types import SimpleNamespace

import datasets
import numpy as np
import torch
from lhotse.dataset.sampling.dynamic_bucketing import estimate_duration_buckets
from sentence_transformers.base.sampler import NoDuplicatesBatchSampler

import croupier as cr
from benchmarks.measure import Row, drain, peak_bytes, seconds, standard_lengths

PAIRS, SIZE = 10**5, 256


def zipf_pairs(count, kinds):
    ends = np.cumsum(np.arange(1, kinds + 1) ** -0.7)
    random = np.random.default_rng(0)
    keys = np.searchsorted(ends, np.sort(random.random(2 * count)) * ends[-1])
    return random.permutation(keys).reshape(count, 2)


def distinct(keys):
    return cr.batch_distinct(cr.indices(keys).shuffle(), keys, SIZE)


def growth(work, make, small, large, *, most=15, rounds=3):
    less, more = seconds(lambda: make(small), lambda: make(large), rounds=rounds)
    return Row(f"{work}, ten times the samples: time", more / less, "≤", most)


def memory_rows(work, make, samples):
    tracemalloc.start()
    kept = make()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    del kept
    yield Row(f"{work}: held for a sample", held / samples, unit=" bytes")
    yield Row(f"{work}: NumPy's peak for a sample", peak_bytes(make) / samples, unit=" bytes")


def distinct_rows(power):
    keys, work = zipf_pairs(PAIRS, 10**power), f"`batch_distinct`, 10^5 pairs of 10^{power} keys"
    holders = np.bincount(np.concatenate([keys[:, 0], keys[keys[:, 0] != keys[:, 1], 1]]))
    bound, plan = max(holders.max(), -(-PAIRS // SIZE)), distinct(keys)
    epochs = [[len(batch) for batch in plan.tolist(epoch)] for epoch in range(10)]
    yield Row(f"{work}: batches above the bound", max(map(len, epochs)) - bound, "≤", 0, "")
    yield Row(f"{work}: largest size − smallest", max(map(np.ptp, epochs)), "≤", 4, "")

    table = datasets.Dataset.from_dict({"query": keys[:, 0], "answer": keys[:, 1]})
    peer = NoDuplicatesBatchSampler(
        table, SIZE, False, generator=torch.Generator(), precompute_hashes=True
    )
    peer._build_hashes()
    sampler = cr.Sampler(plan)  # each pass is a new epoch
    first, later, theirs = seconds(
        lambda: drain(cr.Sampler(distinct(keys))),
        lambda: drain(sampler),
        lambda: drain(peer),
        rounds=3,
    )
    versus = "speed ÷ sentence-transformers' with its hashes made"
    yield Row(f"{work}, from the raw keys: {versus}", theirs / first, "≥", 10)
    yield Row(f"{work}, a later epoch: {versus}", theirs / later, "≥", 10)
    more = zipf_pairs(10 * PAIRS, 10**power)
    yield growth(work, lambda keys: drain(cr.Sampler(distinct(keys))), keys, more)


def crowded_row():
    """A full batch would need 384 of the 400 keys, so the number of batches is searched for."""

    def plan(keys):
        return cr.batch_distinct(cr.indices(keys).shuffle(), keys, 128).take([0])

    keys = np.random.default_rng(0).integers(400, size=(400_000, 3))
    work = "`batch_distinct`, 40,000 triples of 400 keys in batches of 128"
    return growth(work, plan, keys[:40_000], keys, most=20, rounds=1)


def edge_rows():
    lengths = standard_lengths()
    cuts = [SimpleNamespace(duration=length) for length in lengths.tolist()]
    for count in (8, 16):
        ours, theirs = (
            100 - 100 * lengths.sum() / edges[np.searchsorted(edges, lengths)].sum()
            for edges in (
                cr.bucket_edges(lengths, count),
                np.array([*estimate_duration_buckets(cuts, count), lengths.max()]),
            )
        )
        work = f"Padding of the standard lengths with {count} edges"
        yield Row(f"{work}: lhotse's", theirs, unit="%")
        yield Row(f"{work}: `bucket_edges`", ours, "<", round(theirs, 2), "%")

    more = np.random.default_rng(0).integers(1, 2**17 + 1, 10**7)
    for kind, long in [
        ("uniform", more[: 10**6]),
        ("log-normal", lengths * 32 - more[: 10**6] % 32),
    ]:
        ours, planning = seconds(
            lambda long=long: cr.bucket_edges(long, 16),
            lambda long=long: len(cr.batch_by_length(cr.indices(long).shuffle(), long, 2**20)),
            rounds=3,
        )
        work = f"16 edges for 10^6 {kind} lengths to 131,072: time ÷ `batch_by_length`'s"
        yield Row(work, ours / planning, "≤", 1)
    yield growth("`bucket_edges`", lambda some: cr.bucket_edges(some, 16), more[: 10**6], more)


def mixed(count, samples, replacement=False):
    """Sources of about equal size and of Zipf's weights, which run out one after another."""
    parts = [part.shuffle() for part in cr.parts([samples // count] * count)]
    return cr.mix(parts, 1 / np.arange(1, count + 1), replacement=replacement)


def mix_rows():
    def read(count, samples, replacement, positions):
        return lambda: mixed(count, samples, replacement).take(positions)

    for count, power in [(3, 6), (100, 6), (100, 15), (5000, 15)]:
        positions = np.arange(999_999) + (10**power - 10**6) // 2
        works = (read(count, 10**power, each, positions) for each in (False, True))
        without, plain = seconds(*works, rounds=3)
        work = f"`mix(replacement=False)`, 10^{power} samples in {count:,} sources"
        yield Row(f"{work}, 10^6 draws: time ÷ `mix`'s", without / plain, "≤", 2)
    yield growth("`mix(replacement=False)`", lambda n: mixed(100, n).to_numpy(), 10**6, 10**7)


def divide_rows():
    keys = [f"clips/{number:x}/{number}.flac" for number in range(10**6)]
    ours, plain = seconds(
        lambda: cr.divide(keys, [8, 1, 1]),
        lambda: [hashlib.sha256(key.encode()).digest() for key in keys],
        rounds=3,
    )
    yield Row(
        "`divide`, 10^6 strings: time ÷ that of `hashlib.sha256` of each", ours / plain, "≤", 3
    )
    yield growth("`divide`", lambda some: cr.divide(some, [8, 1, 1]), keys[: 10**5], keys)
    yield from memory_rows("`divide`", lambda: cr.divide(keys, [8, 1, 1]), len(keys))


def rows():
    datasets.disable_progress_bars()
    yield from distinct_rows(5)
    yield from distinct_rows(7)
    yield crowded_row()
    keys = zipf_pairs(10**6, 10**5)
    yield from memory_rows(
        "`batch_distinct` of pairs", lambda: (plan := distinct(keys), len(plan)), len(keys)
    )
    yield from edge_rows()
    yield from mix_rows()
    yield from divide_rows()
