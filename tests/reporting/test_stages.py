"""Reports on changed plans, and on plans too long to walk."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import croupier as cr
from croupier.changes import stage
from croupier.reporting import report as reports

SOURCES = [part.shuffle() for part in cr.parts([10, 10, 10])]
LENGTHS = [1 + index % 4 for index in range(30)]
LAZY = {
    "order": lambda weights, size: cr.mix(SOURCES, weights, size=41),
    "batches": lambda weights, size: cr.mix(SOURCES, weights, size=41).batch(size),
    "mixed batches": lambda weights, size: cr.mix_batches(
        [source.batch(3 + at, drop_last=at == 1) for at, source in enumerate(SOURCES)],
        weights,
        num_batches=17,
    ),
    "no mix": lambda weights, size: cr.indices(30).shuffle().batch(size, drop_last=size == 4),
}
KINDS = LAZY | {
    "packs": lambda weights, size: cr.pack(cr.mix(SOURCES, weights, size=41), LENGTHS, 4 + size)
}
WEIGHTS = st.lists(st.integers(0, 3), min_size=3, max_size=3).filter(any)


@st.composite
def plans(draw, kinds, least=0):
    """A plan, and the places of its changes."""
    make, cycle = kinds[draw(st.sampled_from(list(kinds)))], draw(st.none() | st.integers(4, 50))

    def fresh():
        plan = make(draw(WEIGHTS), draw(st.integers(1, 5)))
        return plan if cycle is None else plan.cycle(cycle)

    plan, epoch, position, places = fresh(), 0, 0, []
    for _ in range(draw(st.integers(least, 4))):
        position += draw(st.integers(0, 6))
        if position >= plan.length(epoch):
            epoch, position = epoch + 1, 0
        places.append(at := (epoch, position))
        count = draw(st.none() | st.integers(0, min(3, plan.length(epoch) - position)))
        plan = plan.then(fresh(), at=at) if count is None else plan.skip(count, at=at)
    return plan, places


def flat(items):
    return [each for item in items for each in (item if isinstance(item, list) else [item])]


def drawn(items, plan):
    """By source. A mix of batches counts them."""
    is_of_batches = plan._plan.facts.sources[0].facts.is_batched
    counts = Counter(
        each // 10 for each in ([b[0] for b in items] if is_of_batches else flat(items))
    )
    return [counts[source] for source in range(3)]


@settings(max_examples=150)
@given(made=plans(KINDS, least=1), epoch=st.integers(0, 2), ranks=st.integers(1, 3))
def test_each_stage_has_what_its_items_hold(made, epoch, ranks):
    plan, places = made
    items = plan.tolist(epoch)
    assume(items)
    sampler = cr.Sampler(plan, rank=0, world_size=ranks, remainder="uneven")
    sampler.set_epoch(epoch)
    found = cr.report(sampler)
    starts = sorted({0, *(at for e, at in places if e == epoch and at < len(items))})
    assert [each.position for each in found.stages] == starts
    assert [each.step for each in found.stages] == [-(-start // ranks) for start in starts]
    assert sum(each.steps for each in found.stages) == found.steps
    for each, start, stop in zip(found.stages, starts, [*starts[1:], None], strict=True):
        assert each.samples == len(flat(items[start:stop]))
        if found.sources:
            assert [source.draws for source in each.sources] == drawn(items[start:stop], plan)
    if found.sources:
        assert [source.draws for source in found.sources] == drawn(items, plan)
    assert json.loads(json.dumps(found.to_dict())) == found.to_dict()


@settings(max_examples=200)
@given(
    made=plans(LAZY),
    epoch=st.integers(0, 2),
    ranks=st.integers(1, 3),
    remainder=st.sampled_from(["spread", "pad", "drop"]),
    splits=st.booleans(),
)
def test_arithmetic_gives_what_a_walk_does(made, epoch, ranks, remainder, splits):
    plan, _ = made
    assume(min(map(plan.length, range(4))) >= ranks)
    split = cr.Split() if splits and plan._plan.facts.is_batched else None
    sampler = cr.Sampler(plan, rank=0, world_size=ranks, remainder=remainder, split=split)
    sampler.set_epoch(epoch)
    walked = cr.report(sampler).to_dict()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reports, "MOST_SAMPLES", 0)
        counted = cr.report(sampler).to_dict()
    known = {"epoch", "world_size", "steps", "samples", "sources", "stages", "labels"}
    assert counted == {name: value if name in known else None for name, value in walked.items()}


def test_a_run_of_a_trillion_draws():
    sources = [part.shuffle() for part in cr.parts([10**12, 10**10])]
    main, anneal = (cr.mix(sources, weights, size=10**12) for weights in ([99, 1], [1, 1]))
    plan = main.batch(1000).then(anneal.batch(4000), at=9 * 10**8)
    found = cr.report(cr.Sampler(plan, split=cr.Split(), rank=0, world_size=8))
    assert (found.samples, found.steps) == (10**12, 925 * 10**6)
    assert (found.distinct, found.padding, found.dropped, found.skipped) == (None,) * 4
    assert [each.passes for each in found.sources] == pytest.approx([0.941, 5.9])
    assert [each.sources[1].passes for each in found.stages] == pytest.approx([0.9, 5])
    assert "from step 900000000" in repr(found)


@pytest.mark.parametrize(
    ("plan", "samples"),
    [
        (cr.indices(10**12).shuffle(), 10**12),
        (cr.indices(10**9).batch(10**6), 10**9),
        (cr.indices(10).batch(4).cycle(3 * 10**12 + 1), 10**13 + 4),
        (cr.pack(cr.indices(10**4), [1] * 10**4, 100).cycle(10**7), 10**9),
        (cr.indices(10**9).batch(1).then(cr.indices(10**9).batch(10**5), at=300), 10**9),
    ],
    ids=repr,
)
def test_an_epoch_too_long_to_walk_is_counted(plan, samples):
    found = cr.report(cr.Sampler(plan), labels=[0])
    assert (found.samples, found.steps, found.labels) == (samples, len(plan), None)
    with pytest.raises(ValueError, match="only the sources can be plotted"):
        found.plot()


def test_each_stage_fills_its_own_budget():
    old, new = (cr.batch_by_length(cr.indices(8), [4] * 8, budget) for budget in (20, 10))
    assert cr.report(cr.Sampler(old.then(new, at=1))).fill == 32 / (20 + 10 + 10)


@pytest.mark.filterwarnings("ignore:.*skipping")
def test_a_sample_that_an_earlier_stage_dealt_is_not_skipped():
    old, new = (cr.pack(cr.indices(4), [9, 9, 9, 1], size, oversize="skip") for size in (9, 5))
    found = cr.report(cr.Sampler(old.then(new, at=1)))
    assert (found.samples, found.skipped) == (2, 2)


def test_the_work_grows_with_the_stages_and_no_faster(monkeypatch):
    mixes = [cr.mix(SOURCES, weights, size=10**4).batch(2) for weights in ([1, 2, 3], [3, 2, 1])]
    calls, make = Counter(), stage.Stage._make
    for count in (200, 800):
        plan = mixes[0]
        for number in range(1, count):
            plan = plan.then(mixes[number % 2], at=number)
        with monkeypatch.context() as patch:
            patch.setattr(
                stage.Stage, "_make", lambda *args, n=count: calls.update([n]) or make(*args)
            )
            found = cr.report(cr.Sampler(plan))
        assert len(found.stages) == count
        assert f"… {count - 10} more" in repr(found)
    assert calls[800] <= 6 * calls[200]


def bands(report, tmp_path):
    """The first source's share, from the first step to the last."""
    [axes] = [each for each in report.plot(tmp_path / "a.png").axes if "share" in each.get_title()]
    outline = axes.collections[0].get_paths()[0]
    places = np.linspace(0.01, 0.99, 50) * report.steps, np.linspace(0.005, 0.995, 100)
    return [outline.contains_points([(x, y) for y in places[1]]).mean() for x in places[0]]


@pytest.mark.parametrize("size", [10**4, 10**12])
def test_the_plot_shows_each_stages_shares(size, tmp_path):
    old, new = (cr.mix(SOURCES, weights, size=size) for weights in ([6, 1, 1], [1, 2, 2]))
    found = cr.report(cr.Sampler(old.then(new, at=size // 5), batch_size=10))
    assert bands(found, tmp_path) == pytest.approx([0.75] * 10 + [0.2] * 40, abs=0.02)


def test_the_plot_shows_shares_that_move_within_a_stage(tmp_path):
    mix = cr.mix(SOURCES, [1, 0, 0], size=6000, phases={1: [0, 1, 1]}).cycle(12_000)
    found = cr.report(cr.Sampler(cr.pack(mix, [1] * 30, 10)))
    assert bands(found, tmp_path) == pytest.approx([1] * 25 + [0] * 25)
