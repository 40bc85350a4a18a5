"""Weighted draws, mixtures and class balance."""

import importlib.util
import warnings
from pathlib import Path

import grain
import numpy as np
import torch
from scipy.stats.sampling import DiscreteAliasUrn

import croupier as cr
from benchmarks.measure import Row, real_table, seconds
from benchmarks.quality import drift, skew

DRAWS, GRAIN_DRAWS = 10**6, 10**4
ZIPF = 1 / np.arange(1, 101)


def weighted_rows():
    warnings.filterwarnings("ignore", ".*round-off error")  # SciPy's, of its own table
    weights = np.random.default_rng(0).random(DRAWS)
    ours, with_torch, with_scipy = seconds(
        lambda: cr.weighted(weights).to_numpy(),
        lambda: torch.multinomial(torch.from_numpy(weights), DRAWS, replacement=True),
        lambda: DiscreteAliasUrn(weights, random_state=np.random.default_rng(0)).rvs(DRAWS),
    )
    work = "10^6 draws from 10^6 weights"
    yield Row(f"{work}: speed ÷ torch's `multinomial`", with_torch / ours, "≥", 5)
    yield Row(f"{work}: speed ÷ SciPy's alias urn", with_scipy / ours, "≥", 2)


def megatrons_kernels():
    """The extension module by itself, as its package would import far more."""
    (root,) = importlib.util.find_spec("megatron").submodule_search_locations
    (path,) = Path(root).glob("core/datasets/helpers_cpp*.so")
    spec = importlib.util.spec_from_file_location("helpers_cpp", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def mix_rows():
    megatron = megatrons_kernels()
    parts = cr.parts([10**10] * 100)

    def with_megatron():
        sources, places = np.empty(DRAWS, np.int16), np.empty(DRAWS, np.int64)
        megatron.build_blending_indices(sources, places, ZIPF / ZIPF.sum(), 100, DRAWS, False)

    def with_grain():
        mix = grain.MapDataset.mix([grain.MapDataset.range(10**10)] * 100, ZIPF.tolist())
        return [mix[draw] for draw in range(GRAIN_DRAWS)]

    ours, shuffled, blended, some_of_grain = seconds(
        lambda: cr.mix(parts, ZIPF, size=DRAWS).to_numpy(),
        lambda: cr.mix([part.shuffle() for part in parts], ZIPF, size=DRAWS).to_numpy(),
        with_megatron,
        with_grain,
    )
    work = "`mix` of 100 sources"
    yield Row(f"{work}: speed ÷ Megatron's", blended / ours, "≥", 1)
    yield Row(f"{work}, shuffling them too: speed ÷ Megatron's, which does not", blended / shuffled)
    yield Row(f"{work}: speed ÷ grain's", some_of_grain * DRAWS / GRAIN_DRAWS / ours, "≥", 100)

    sampler = cr.Sampler(cr.mix([part.shuffle() for part in parts], ZIPF, size=10**13))

    def seek(draw):
        for _ in range(500):
            sampler.seek(draw)
            next(iter(sampler))

    far, near = seconds(lambda: seek(10**12), lambda: seek(10**3))
    yield Row("Seeking to draw 10^12: time ÷ that to draw 10^3", far / near, "≤", 2)


def sources_of(weights):
    return cr.mix(cr.parts([1] * len(weights)), weights, size=DRAWS).to_numpy()


def exactness_rows():
    pile = real_table("pile_mixture")
    pile = None if pile is None else pile["weight_percent"].to_numpy()
    for title, weights in [("The Pile", pile), ("100 Zipf weights", ZIPF)]:
        worst = None if weights is None else drift(sources_of(weights), weights)
        yield Row(f"Drift of any prefix of 10^6 draws, {title}", worst, "<", 3, " draws")
    mixtures = [[1, 1], [2, 1, 1], [7, 2, 1]]
    worst = max(skew(sources_of(w), w, ranks) for w in mixtures for ranks in (2, 5, 8, 10))
    work = "Any of 2, 5, 8 or 10 ranks, weights 1:1, 2:1:1 or 7:2:1: total variation"
    yield Row(work, worst, "≤", 0.07, "")


def rows():
    yield from weighted_rows()
    yield from mix_rows()
    yield from exactness_rows()
    labels = np.random.default_rng(0).integers(0, 10**6, 10**7)
    ours, unique = seconds(
        lambda: next(iter(cr.Sampler(cr.balanced(labels), batch_size=256))),
        lambda: np.unique(labels, return_inverse=True),
        rounds=3,
    )
    work = "`balanced`, 10^7 labels in 10^6 classes, to the first batch: time ÷ `np.unique`'s"
    yield Row(work, ours / unique, "≤", 3)
