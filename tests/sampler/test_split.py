"""A split by itself: its laws, its distance from the true optimum, and what it refuses."""

import copy
import functools
import itertools
import math
import operator
import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import croupier as cr
from croupier import Split

AMOUNTS = [
    st.integers(0, 9),
    st.integers(1, 5000),
    st.integers(0, 2**50),
    st.floats(0, 30),
    st.floats(0, 2**50),
    st.floats(0, 30, width=32),
    st.integers(1, 9).map(lambda tenths: tenths / 10),
]
ANY_COST = [*AMOUNTS, st.integers(0, 2**62), st.floats(0, allow_infinity=False)]


def rows_of(split, samples, ranks, remainder="spread", min_size=1):
    """The places of each rank's micro-batches."""
    places, offsets = split._arrange(np.array(samples, np.int64), ranks, remainder, min_size)
    assert offsets[0] == 0
    assert offsets[-1] == len(places)
    rows = [places[start:stop].tolist() for start, stop in itertools.pairwise(offsets)]
    each, rest = divmod(len(rows), ranks)
    assert not rest
    return [rows[rank * each : (rank + 1) * each] for rank in range(ranks)]


def cost_of(values, padded=False):
    return len(values) * max(values) if padded else sum(values)


def runs(size, count):
    return [len(run) for run in np.array_split(range(size), count)]


@st.composite
def steps(draw):
    """A split's arguments, and those of one step under it."""
    size, min_size = draw(st.integers(1, 12)), draw(st.sampled_from([1, 1, 2, 3]))

    def column(kinds):
        return draw(st.lists(draw(st.sampled_from(kinds)), min_size=size, max_size=size))

    options = {"micro_batches": draw(st.none() | st.integers(1, 4))}
    form = draw(st.sampled_from(["plain", "lengths", "lengths", "budget", "budget"]))
    if form != "plain":
        options["lengths"] = column(AMOUNTS if form == "budget" else ANY_COST)
        options["costs"] = column(ANY_COST) if draw(st.booleans()) else None
        options["padded"] = draw(st.booleans())
    if form == "budget":
        times = draw(st.sampled_from([1, 1.25, 2] if min_size == 1 else [1.25, 2]))
        options |= {"budget": (max(options["lengths"]) or 1) * min_size * times}
        options |= {"micro_batches": None}
    is_free = options.get("padded") or form == "budget"
    remainder = "spread" if is_free else draw(st.sampled_from(["spread", "pad", "drop"]))
    count = draw(st.integers(1, 60))
    samples = draw(st.lists(st.integers(0, size - 1), min_size=count, max_size=count))
    return options, samples, draw(st.integers(1, 6)), remainder, min_size


@settings(max_examples=5 * settings().max_examples)
@given(steps())
def test_the_laws_of_a_step(step):
    options, samples, ranks, remainder, min_size = step
    split = Split(**options)
    by_rank = rows_of(split, samples, ranks, remainder, min_size)
    rows, each = [row for rows in by_rank for row in rows], len(by_rank[0])
    places, padded = [place for row in rows for place in row], options.get("padded")

    def looked_up(values, row):
        return [Fraction(values[samples[place % len(samples)]]) for place in row]

    rounded = {"spread": Fraction, "pad": math.ceil, "drop": math.floor}[remainder]
    total = max(rounded(Fraction(len(samples), len(rows))), min_size) * len(rows)
    assert sorted(places) == list(range(int(total)))
    assert all(len(row) >= min_size and row == sorted(row) for row in rows)

    if budget := options.get("budget"):
        assert all(cost_of(looked_up(options["lengths"], row), padded) <= budget for row in rows)
    else:
        assert each == (options["micro_batches"] or 1)
    if not (budget or padded):
        sizes = [sorted(map(len, rows), reverse=True) for rows in by_rank]
        assert sizes == [runs(size, each) for size in runs(len(places), ranks)]

    if "lengths" in options:
        costs = options["costs"] or options["lengths"]
        rounding = max(looked_up(costs, places)) / 2**40
        for own in by_rank:
            loads = [cost_of(looked_up(costs, row), padded) for row in own]
            assert all(first + rounding >= second for first, second in itertools.pairwise(loads))
    else:
        assert places == sorted(places)
        for rank, own in enumerate(by_rank):
            edges = split._run(len(samples), ranks, rank, remainder, min_size)
            assert [list(range(*run)) for run in itertools.pairwise(edges)] == own

    shared = [
        [[samples[place % len(samples)] for place in row] for row in own]
        for own in rows_of(split, samples, ranks)
    ]
    assert split.share(samples, ranks) == (shared if split.nests else [own[0] for own in shared])


def test_plain_runs():
    assert Split().share([7, 8, 9, 2**62, 5], 3) == [[7, 8], [9, 2**62], [5]]
    assert Split(micro_batches=2).share(range(7), 2) == [[[0, 1], [2, 3]], [[4, 5], [6]]]
    assert Split().share(range(6, 0, -2), 2) == [[6, 4], [2]]
    assert Split(micro_batches=1).share([4, 6], 3) == [[[4]], [[6]], [[4]]]
    assert Split()._run(2**30, 2**20, 2**20 - 1, "spread", 1) == (2**30 - 2**10, 2**30)


def partitions(values, count):
    """Every way to put the values into this many parts, none empty."""
    if len(values) == count or count == 1:
        yield [[value] for value in values] if count > 1 else [values]
    elif len(values) > count:
        first, *rest = values
        yield from ([[first], *parts] for parts in partitions(rest, count - 1))
        for parts in partitions(rest, count):
            yield from ([*parts[:i], [first, *parts[i]], *parts[i + 1 :]] for i in range(count))


def small_cases():
    rng = np.random.default_rng(0)
    for _ in range(150):
        size, top = rng.integers(4, 9), rng.choice([6, 100])
        yield rng.integers(1, top, size).tolist(), int(rng.integers(2, 5))


def costliest(parts, padded=False):
    return max(cost_of(part, padded) for part in parts)


def test_sums_come_near_the_optimum():
    ratios = []
    for costs, ranks in small_cases():
        found = Split([1] * len(costs), costs=costs).share(range(len(costs)), ranks)
        best = min(
            costliest(parts)
            for parts in partitions(costs, ranks)
            if sorted(map(len, parts), reverse=True) == runs(len(costs), ranks)
        )
        ratios.append(costliest([[costs[i] for i in part] for part in found]) / best)
    assert min(ratios) == 1
    assert max(ratios) <= 1.07
    assert ratios.count(1) >= 0.97 * len(ratios)


@pytest.mark.parametrize("min_size", [1, 2])
def test_padded_costs_reach_the_optimum(min_size):
    for costs, ranks in small_cases():
        ranks = min(ranks, len(costs) // min_size)
        found = rows_of(Split(costs, padded=True), range(len(costs)), ranks, min_size=min_size)
        assert costliest([[costs[i] for i in own[0]] for own in found], True) == min(
            costliest(parts, True)
            for parts in partitions(costs, ranks)
            if min(map(len, parts)) >= min_size
        )


@pytest.mark.parametrize("padded", [False, True])
def test_a_budget_takes_the_fewest_micro_batches(padded):
    excess = []
    for case, (lengths, ranks) in enumerate(small_cases()):
        budget, ranks = max(lengths) * (4 + case % 5) // 4, ranks // 2
        found = Split(lengths, padded=padded, budget=budget).share(range(len(lengths)), ranks)
        fewest = next(
            count
            for count in itertools.count(1)
            if any(costliest(parts, padded) <= budget for parts in partitions(lengths, count))
        )
        excess.append(len(found[0]) - math.ceil(fewest / ranks))
    assert min(excess) == 0
    assert sum(excess) <= (0 if padded else 1)


def test_a_budget_may_take_fewer_micro_batches_than_packing():
    lengths = [5, 5, 4, 4, 3, 3, 3, 3]
    assert len(cr.pack(cr.indices(8), lengths, 10)) == 4
    assert len(Split(lengths, budget=10).share(range(8), 1)[0]) == 3


@given(st.lists(st.integers(1, 100), min_size=30, max_size=90), st.integers(1, 3))
def test_a_budget_takes_no_more_micro_batches_than_packing(lengths, ranks):
    packs = len(cr.pack(cr.indices(len(lengths)), lengths, 100))
    shared = Split(lengths, budget=100).share(range(len(lengths)), ranks)
    assert len(shared[0]) <= math.ceil(packs / ranks)
    assert max(sum(lengths[i] for i in row) for own in shared for row in own) <= 100


@pytest.mark.parametrize("options", [{}, {"padded": True}, {"budget": 100}])
@pytest.mark.parametrize("size", [34, 260, 300])
def test_equal_samples_are_shared_equally(options, size):
    split = Split([10] * size, **options, micro_batches=None if "budget" in options else 4)
    totals = [sum(map(len, own)) for own in split.share(range(size), 8)]
    assert sorted(totals, reverse=True) == runs(size, 8)


@pytest.mark.parametrize(
    ("options", "ranks", "most"),
    [
        ({}, 8, 1.001),
        ({}, 64, 1.01),
        ({"micro_batches": 4}, 8, 1.001),
        ({"budget": 10**6}, 8, 1.001),
        ({"budget": 8192}, 8, 1.01),
        ({"padded": True}, 8, 1.4),
        ({"padded": True, "budget": 10**6}, 8, 1.4),
        ({"padded": True, "micro_batches": 4}, 8, 1.12),
    ],
)
@pytest.mark.parametrize("unit", [1, 0.001, 2**50])
def test_costs_are_evened_whatever_the_lengths(options, ranks, most, unit):
    rng = np.random.default_rng(0)
    lengths, costs = rng.lognormal(np.log(300), 0.8, (2, 1024)).clip(1, 4096).astype(int)
    split = Split(lengths, costs=costs * unit, **options)
    totals = [
        sum(cost_of(costs[row], split.padded) for row in own)
        for own in rows_of(split, range(1024), ranks)
    ]
    assert max(totals) <= most * costs.sum() / ranks


def test_thousands_of_ranks_are_evened():
    lengths = np.random.default_rng(0).integers(1, 2048, 2**16)
    shared = Split(lengths, micro_batches=2).share(range(2**16), 4096)
    loads = lengths[np.array(shared)].sum(axis=2)
    assert loads.sum(axis=1).max() <= 1.001 * loads.sum(axis=1).mean()
    assert loads.max() <= 1.02 * loads.mean()


@given(
    st.lists(st.integers(1, 9), min_size=5, max_size=20),
    st.integers(10, 20),
    st.sampled_from([np.float64, np.float32]),
    st.sampled_from([10, 3, 1e300]),
    st.booleans(),
)
def test_no_way_of_summing_floats_breaks_a_budget(numbers, budget, dtype, unit, padded):
    unit = min(unit, np.finfo(dtype).max.item())
    lengths, budget = (np.array(numbers) / unit).astype(dtype), budget / unit
    for row in Split(lengths, budget=budget, padded=padded).share(range(len(lengths)), 1)[0]:
        values = lengths[row]
        orders = itertools.islice(itertools.permutations(values), 120)
        sums = [functools.reduce(operator.add, order) for order in orders]
        sums += [values.sum(), math.fsum(values), padded * len(values) * values.max()]
        assert max(map(float, sums)) <= budget


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(
    ("lengths", "budget", "count"),
    [
        ([0.5, 0.5], 1, 1),
        ([0.25] * 3, 0.75, 1),
        ([0.5 + 2**-52] * 2, 1 + 2**-51, 1),
        ([0.1] * 2, 0.2, 1),
        ([0.1] * 3, 0.3, 2),
        ([0.1, 1e-300], 0.1, 2),
        ([5e-324] * 2, 5e-324, 2),
        ([0, 0], 0.5, 1),
        ([2, 2], 3.9, 2),
        ([2**53 - 1] * 2000, 2**53 - 1, 2000),
    ],
)
def test_what_fits_a_budget(lengths, budget, count, padded):
    split = Split(lengths, budget=budget, padded=padded)
    assert len(split.share(range(len(lengths)), 1)[0]) == count


def test_padded_floats_fit_exactly():
    split = Split([0.3] * 4, padded=True, budget=0.6)
    assert list(map(len, rows_of(split, range(4), 1, min_size=2)[0])) == [2, 2]


def test_a_split_is_a_value():
    lengths = np.array([3, 1, 2])
    splits = {
        "Split()": Split(),
        "Split(micro_batches=1)": Split(micro_batches=np.int32(1)),
        "Split([3, 1, 2])": Split(lengths),
        "Split([3, 1, 2], costs=[9.0, 1.0, 0.5])": Split(lengths, costs=(9, 1, 0.5)),
        "Split([3, 1, 2], padded=True, budget=4)": Split(lengths * 1.0, padded=True, budget=4.0),
    }
    lengths[0] = 7
    assert len(set(splits.values())) == len(splits)
    for text, split in splits.items():
        assert repr(split) == text
        for twin in eval(text), pickle.loads(pickle.dumps(split)), copy.deepcopy(split):
            assert (twin, hash(twin), repr(twin)) == (split, hash(split), text)
        assert b"sampler" not in pickle.dumps(split)
        with pytest.raises(AttributeError):
            split.budget = 8


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("Split(padded=True)", ValueError, "padded needs lengths"),
        ("Split(costs=[1])", ValueError, "costs needs lengths"),
        ("Split(budget=5)", ValueError, "budget needs lengths"),
        ("Split([1], budget=5, micro_batches=1)", ValueError, "excludes micro_batches=1"),
        ("Split([1], budget=0)", ValueError, "budget must be above 0"),
        ("Split([1], budget=math.nan)", ValueError, "budget must be from"),
        ("Split([1], budget=2**53)", ValueError, "budget must be from"),
        ("Split([1], padded=1)", TypeError, "padded must be True or False"),
        ("Split([1, -1])", ValueError, r"lengths\[1\] is -1"),
        ("Split([1], costs=[math.inf])", ValueError, r"costs\[0\] is inf"),
        ("Split([1, 2], costs=[1])", ValueError, "costs has 1 entries, but lengths has 2"),
        ("Split(4)", TypeError, "lengths must be a list"),
        ("Split(micro_batches=0)", ValueError, "micro_batches must be at least 1"),
        ("Split(micro_batches=2.0)", TypeError, "micro_batches must be an int"),
        ("Split().share([], 2)", ValueError, "samples is empty"),
        ("Split().share([-1], 2)", ValueError, r"samples\[0\] is -1"),
        ("Split().share([0], 0)", ValueError, "world_size must be at least 1"),
        ("Split().share([0], 2**31)", ValueError, r"at most 2\*\*31 - 1"),
        ("Split([1], budget=1).share([0], 2**62)", ValueError, r"at most 2\*\*31 - 1"),
        ("Split([1, 2]).share([0, 2], 1)", ValueError, "2 entries, but index 2 is drawn"),
        ("Split([3, 11], budget=10).share([0, 1], 1)", ValueError, r"lengths\[1\] is 11, above"),
        ("Split([1e308], budget=0.1).share([0], 1)", ValueError, r"lengths\[0\] is 1e\+308"),
        ("rows_of(Split([3, 6], budget=10), [0, 1], 1, min_size=2)", ValueError, "min_size=2"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        eval(call)


@pytest.mark.parametrize(
    ("split", "remainder", "min_size", "message"),
    [
        (Split(), "uneven", 1, "'uneven' does not go with a split"),
        (Split([1] * 4, padded=True), "pad", 1, "'pad'.* with padded"),
        (Split([1] * 4, budget=2), "drop", 1, "'drop'.* with budget"),
        (Split([1] * 3), "spread", 1, "lengths has 3 entries, but index 3 is drawn"),
        (Split([3, 99, 4, 11], budget=10), "spread", 1, r"lengths\[3\] is 11, above .* of 10"),
        (Split([3, 99, 6, 5], budget=10), "spread", 2, r"lengths\[2\] is 6, so min_size=2"),
        (Split([3, 99, 5, 5], budget=10), "spread", 2, None),
        (Split([3, 99, 5, 5], micro_batches=2), "drop", 2, None),
        (Split(), "pad", 2, None),
    ],
)
def test_a_plan_is_checked_by_the_samples_that_it_draws(split, remainder, min_size, message):
    plan = cr.batch_by_group(cr.subset([0, 2, 3]), [0] * 4, 2)
    if message is None:
        split._check(plan._plan, remainder, min_size)
    else:
        with pytest.raises(ValueError, match=message):
            split._check(plan._plan, remainder, min_size)
