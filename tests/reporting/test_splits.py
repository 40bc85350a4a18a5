"""Reports under a split, against what the ranks' samplers yield."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import croupier as cr

BUDGET = 24
SPLITS = {
    "runs": {},
    "cut runs": {"micro_batches": 2},
    "summed": {"padded": False},
    "padded": {"padded": True},
    "summed, cut": {"padded": False, "micro_batches": 3},
    "padded, cut": {"padded": True, "micro_batches": 2},
    "summed budget": {"padded": False, "budget": BUDGET},
    "padded budget": {"padded": True, "budget": BUDGET},
}


@settings(max_examples=150)
@given(
    lengths=st.lists(st.integers(1, 12), min_size=1, max_size=50),
    size=st.integers(1, 20),
    kind=st.sampled_from(list(SPLITS)),
    ranks=st.integers(1, 4),
    remainder=st.sampled_from(["spread", "pad", "drop"]),
)
def test_the_figures_go_by_micro_batch(lengths, size, kind, ranks, remainder):
    options, plan = SPLITS[kind], cr.indices(lengths).shuffle().batch(size)
    has_lengths = "padded" in options
    split = cr.Split(lengths if has_lengths else None, **options)
    remainder = "spread" if options.get("padded") or "budget" in options else remainder
    samplers = [
        cr.Sampler(plan, split=split, rank=rank, world_size=ranks, remainder=remainder)
        for rank in range(ranks)
    ]
    found = cr.report(samplers[0], lengths=None if has_lengths else lengths)

    def cost(batch):
        each = [lengths[sample] for sample in batch]
        return len(each) * max(each) if options.get("padded", True) else sum(each)

    nests = {"budget", "micro_batches"} & options.keys()
    rounds = [
        (step, batches)
        for step, parts in enumerate(zip(*samplers, strict=True))
        for batches in (zip(*parts, strict=True) if nests else [parts])
    ]
    batches = [batch for _, each in rounds for batch in each]
    dealt = [sample for batch in batches for sample in batch]
    data, costs = sum(lengths[sample] for sample in dealt), list(map(cost, batches))
    slowest = sum(max(map(cost, each)) for _, each in rounds)
    assert (found.steps, found.batches) == (len(plan), len(batches))
    assert (found.samples, found.repeated) == (len(set(dealt)), len(dealt) - len(set(dealt)))
    assert found.dropped == len(lengths) - len(set(dealt))
    assert found.padding == pytest.approx(1 - data / sum(costs))
    assert found.waiting == pytest.approx(1 - sum(costs) / slowest / ranks)
    assert found.fill == pytest.approx(data / len(batches) / options.get("budget", max(costs)))
    for peak, value in (found.costliest, cost), (found.largest, len):
        assert peak.value == max(map(value, batches))
        assert peak.value in [value(each[peak.rank]) for step, each in rounds if step == peak.step]


def test_a_plans_own_limit_is_for_the_whole_step():
    plan = cr.pack(cr.indices(8), [2] * 8, 10)
    found = cr.report(cr.Sampler(plan, split=cr.Split(), rank=0, world_size=2))
    assert (found.steps, found.padding, found.fill) == (2, 0, 0.8)


def test_other_lengths_leave_the_fill_in_the_splits_unit():
    split = cr.Split([4, 4], padded=True, budget=10)
    found = cr.report(cr.Sampler(cr.indices(2).batch(2), split=split), lengths=[100, 50])
    assert (found.padding, found.fill) == (0.25, 0.8)
