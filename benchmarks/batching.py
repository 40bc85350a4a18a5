"""Token budgets, packing and balance."""

from functools import partial

import numpy as np
from data_utils_fast import batch_by_size_vec
from lhotse import CutSet, MonoCut
from lhotse.dataset.sampling import DynamicBucketingSampler
from seqpacker import Packer

import croupier as cr
from benchmarks.batchers import planned
from benchmarks.measure import Row, drain, peak_bytes, real_table, seconds, standard_lengths
from benchmarks.quality import fewest_batches, has_trend_or_cycle, mates_kept, padding

BUDGET, CAPACITY = 16_384, 4096
LHOTSE_SAMPLES = 10**5
REAL = [
    ("LibriSpeech, 200 s", "librispeech_train_clean_100", "num_samples", 16_000, 200),
    ("Common Voice, 200 s", "common_voice_en_durations", "duration_ms", 1000, 200),
    ("OpenChat, 16,384 tokens", "openchat_v1_token_lengths", "num_tokens", 1, BUDGET),
]
HISTOGRAMS = [("Wikipedia", "wikipedia", 512, 8_138_483), ("SQuAD", "squad_1_1", 384, 40_631)]


def with_fairseq(lengths):
    """At its best: any batch size, and ties broken afresh in each epoch."""
    order = np.random.default_rng(0).permutation(len(lengths))
    order = order[np.argsort(lengths[order], kind="mergesort")]
    return batch_by_size_vec(order, lengths[order], BUDGET, -1, 1)


def speed_rows(lengths):
    some = lengths[:LHOTSE_SAMPLES].tolist()
    cuts = CutSet([MonoCut(str(index), 0, length, 0) for index, length in enumerate(some)])
    batching, packing, fairseq, seqpacker, lhotse = seconds(
        lambda: planned(cr.batch_by_length, lengths, BUDGET),
        lambda: planned(cr.pack, lengths, CAPACITY),
        lambda: with_fairseq(lengths),
        lambda: Packer(CAPACITY).pack(lengths),
        lambda: drain(
            DynamicBucketingSampler(cuts, max_duration=BUDGET, num_buckets=30, shuffle=True)
        ),
    )
    lhotse *= len(lengths) / LHOTSE_SAMPLES
    yield Row("`batch_by_length`: speed ÷ fairseq's", fairseq / batching, "≥", 3)
    yield Row("`batch_by_length`: speed ÷ lhotse's, per sample", lhotse / batching, "≥", 50)
    yield Row("`pack`: speed ÷ seqpacker's", seqpacker / packing, "≥", 3)

    tenfold = standard_lengths(10 * len(lengths))
    for batch, limit in [(cr.batch_by_length, BUDGET), (cr.pack, CAPACITY)]:
        works = [partial(planned, batch, each, limit) for each in (lengths, tenfold)]
        small, large = seconds(*works)
        work = f"`{batch.__name__}` of 10^7 samples"
        yield Row(f"{work}: time ÷ that of 10^6", large / small, "≤", 13)
        yield Row(
            f"{work}: peak memory a sample", peak_bytes(works[1]) / len(tenfold), "≤", 32, " B"
        )


def quality_rows(lengths):
    plan, fewest = planned(cr.batch_by_length, lengths, BUDGET), fewest_batches(lengths, BUDGET)
    per_sample, per_pair = mates_kept(plan.tolist(), plan.tolist(1))
    yield Row("`batch_by_length`: padding", 100 * padding(plan.tolist(), lengths), "≤", 1, "%")
    yield Row("`batch_by_length`: batches ÷ the fewest possible", len(plan) / fewest, "≤", 1.01)
    yield Row("`batch_by_length`: a sample's mates kept next epoch", 100 * per_sample, "≤", 3, "%")
    yield Row("`batch_by_length`: all pairs of mates kept next epoch", 100 * per_pair, unit="%")

    tight = planned(cr.batch_by_length, lengths, BUDGET, tolerance=0)
    against_fairseq = padding(tight.tolist(), lengths) / padding(with_fairseq(lengths), lengths)
    yield Row("With `tolerance=0`: batches ÷ the fewest possible", len(tight) / fewest, "≤", 1)
    yield Row("With `tolerance=0`: padding ÷ fairseq's", against_fairseq, "≤", 1)

    excess = len(planned(cr.pack, lengths, CAPACITY)) / -(-lengths.sum() // CAPACITY) - 1
    yield Row("`pack`: packs over the lower bound", 100 * excess, "≤", 0.012, "%")

    batches = cr.balance(plan, lengths**2, group=8).tolist()
    costs = np.array([len(batch) * lengths[batch].max() ** 2 for batch in batches])
    steps = costs[: len(costs) // 8 * 8].reshape(-1, 8)
    slowest = steps.max(axis=1).sum() / steps.mean(axis=1).sum()
    yield Row("`balance`, group 8, quadratic cost: slowest rank ÷ the mean", slowest, "≤", 1.005)


def real_rows():
    for title, name, column, unit, budget in REAL:
        padded = patterns = None
        if (table := real_table(name)) is not None:
            lengths = table[column].to_numpy() / unit
            plan = planned(cr.batch_by_length, lengths, budget)
            padded = 100 * padding(plan.tolist(), lengths)
            longest = ([lengths[batch].max() for batch in plan.tolist(e)] for e in range(10))
            patterns = sum(has_trend_or_cycle(np.array(each)) for each in longest)
        yield Row(f"{title}: padding", padded, "≤", 1.1, "%")
        yield Row(f"{title}: epochs of 10 with a trend or cycle in length", patterns, "≤", 0, "")
    for title, name, capacity, best_fit in HISTOGRAMS:
        packs = None
        if (table := real_table(f"bert_{name}_histogram")) is not None:
            lengths = np.repeat(table["num_tokens"].to_numpy(), table["count"])
            packs = len(planned(cr.pack, lengths, capacity))
        yield Row(f"`pack`, {title} to {capacity}: packs", packs, "≤", best_fit, "")


def rows():
    lengths = standard_lengths()
    yield from speed_rows(lengths)
    yield from quality_rows(lengths)
    yield from real_rows()
