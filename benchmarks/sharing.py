"""Sharing one step of the whole job out among ranks and micro-batches."""

import sys
from functools import partial
from unittest import mock

import numpy as np
import torch  # noqa: F401 (verl imports it, and it must outlive the patch below)
from transformers.trainer_pt_utils import BatchRebalanceSampler

import croupier as cr
from benchmarks.measure import Row, real_table, seconds, standard_lengths
from croupier import Split

# The two balancing functions use none of these.
UNUSED = ["numba", "areal.utils", "verl.protocol", "verl.utils", "verl.utils.device"]
with mock.patch.dict(sys.modules, dict.fromkeys(UNUSED, mock.Mock())):
    from areal_seqpack import balanced_greedy_partition
    from verl_seqlen_balancing import get_seqlen_balanced_partitions

STEP, RANKS, MICRO_BATCHES, STEPS = 256, 8, 4, 400
SIZES = [(1024, 8), (1024, 64), (16_384, 8), (16_384, 64)]
RANK, MICRO_BATCH = "costliest rank ÷ ideal", "costliest micro-batch ÷ the mean"


def with_split(lengths, step, **options):
    """The step's lengths, by rank and micro-batch, as the next two give them."""
    shared = Split(lengths[step], **options).share(range(STEP), RANKS)
    return [[lengths[step[row]] for row in own] for own in shared]


def plain_cut(lengths, step):
    return [[part] for part in np.split(lengths[step], RANKS)]


def with_transformers(lengths, step):
    options = {"dp_size": RANKS, "grad_accum": MICRO_BATCHES, "shuffle": False}
    own = lengths[step].tolist()
    samplers = (BatchRebalanceSampler(own, STEP, rank=rank, **options) for rank in range(RANKS))
    return [[lengths[step[row]] for row in sampler] for sampler in samplers]


def imbalance(share, lengths, padded, figure):
    """The mean over shuffled steps."""
    samples = cr.indices(len(lengths)).shuffle().cycle(STEPS * STEP).take(range(STEPS * STEP))
    cost = (lambda row: len(row) * row.max()) if padded else np.sum
    ratios = []
    for step in np.reshape(samples, (STEPS, STEP)):
        costs = np.array([list(map(cost, own)) for own in share(lengths, step)])
        slowest = costs.sum(axis=1).max() * RANKS / lengths[step].sum()
        ratios.append(slowest if figure == RANK else costs.max() / costs.mean())
    return np.mean(ratios)


def balance_rows(title, lengths, *, summed=0, micro_batch=0, padded=0):
    """The keywords are targets."""
    whole, cut = (partial(with_split, micro_batches=count) for count in (1, MICRO_BATCHES))
    four = f"{MICRO_BATCHES} micro-batches"
    for how, share, figure, target in [
        ("summed", whole, RANK, summed),
        ("summed, a plain cut", plain_cut, RANK, 0),
        (f"summed, {four}", cut, MICRO_BATCH, micro_batch),
        ("padded", partial(whole, padded=True), RANK, padded),
        ("padded, a plain cut", plain_cut, RANK, 0),
        (f"padded, {four}", partial(cut, padded=True), RANK, 1.1),
        (f"padded, {four}, transformers' `BatchRebalanceSampler`", with_transformers, RANK, 0),
    ]:
        value = None if lengths is None else imbalance(share, lengths, "padded" in how, figure)
        yield Row(f"`Split`, {title}, {how}: {figure}", value, "≤" if target else "", target)


def share_rows(size, ranks):
    """All three start from a list of lengths, as when those are known only at run time."""
    lengths = standard_lengths(size).tolist()
    works = [
        lambda: Split(lengths).share(range(size), ranks),
        lambda: balanced_greedy_partition(lengths, ranks),
        lambda: get_seqlen_balanced_partitions(lengths, ranks, equal_size=True),
    ]
    ours, *theirs = seconds(*works, rounds=3)
    work = f"`share`, {size:,} samples on {ranks} ranks"
    yield Row(f"{work}: speed ÷ the faster of AReaL's and verl's", min(theirs) / ours, "≥", 3)
    ours, *theirs = (
        max(sum(lengths[index] for index in part) for part in each()) * ranks / sum(lengths)
        for each in works
    )
    yield Row(f"{work}: costliest rank ÷ that of the better", ours / min(theirs), "≤", 1.001)


def rows():
    table = real_table("openchat_v1_token_lengths")
    openchat = None if table is None else table["num_tokens"].to_numpy()
    yield from balance_rows("OpenChat", openchat, summed=1.001, micro_batch=1.01, padded=1.12)
    yield from balance_rows("standard lengths", standard_lengths(), padded=1.28)
    for size, ranks in SIZES:
        yield from share_rows(size, ranks)
