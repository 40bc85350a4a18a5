"""The report against a plain model that iterates over real samplers."""

import json
import statistics
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import croupier as cr

LIMIT = 24


def passes(plan, ranks, epoch, **options):
    samplers = [cr.Sampler(plan, rank=rank, world_size=ranks, **options) for rank in range(ranks)]
    for sampler in samplers:
        sampler.set_epoch(epoch)
    return samplers


def batches_in(item, plan):
    if isinstance(item, int):
        return [[item]]
    return item if isinstance(item[0], list) and isinstance(plan, cr.Batches) else [item]


def turns_of(plan, ranks, epoch, **options):
    """The batches of each step and rank."""
    samplers = passes(plan, ranks, epoch, **options)
    turns = {
        (step, rank): batches_in(item, plan)
        for rank, sampler in enumerate(samplers)
        for step, item in enumerate(sampler)
    }
    return dict(sorted(turns.items()))


def company(turns):
    """Each sample's mates, counting it where it first comes."""
    dealt = [
        (step, place, rank, batch)
        for (step, rank), batches in turns.items()
        for place, batch in enumerate(batches)
    ]
    found = {}
    for *_, batch in sorted(dealt):
        new = set(batch) - found.keys()
        found.update({sample: new - {sample} for sample in new})
    return found


def share_kept(now, then):
    shares = [len(own & then.get(each, set())) / len(own) for each, own in now.items() if own]
    return statistics.mean(shares) if shares else None


def peak(values):
    (step, rank), value = max(values.items(), key=lambda item: item[1])
    return {"step": step, "rank": rank, "value": value}


ORDERS = {
    "fixed": lambda n: cr.indices(n),
    "shuffled": lambda n: cr.indices(n).shuffle(seed=1),
    "weighted": lambda n: cr.weighted(np.arange(1, n + 1)),
    "cycled": lambda n: cr.indices(n).shuffle().cycle(n + 5),
}
PLANS = {
    "order": lambda order, lengths: order,
    "padded": lambda order, lengths: cr.batch_by_length(order, lengths, LIMIT, tolerance=0.5),
    "packed": lambda order, lengths: cr.pack(order, lengths, LIMIT),
    "balanced": lambda order, lengths: cr.balance(cr.pack(order, lengths, LIMIT), lengths, group=2),
}


@settings(max_examples=250)
@given(
    lengths=st.lists(st.integers(1, 12), min_size=1, max_size=40),
    order=st.sampled_from(list(ORDERS)),
    kind=st.sampled_from(list(PLANS)),
    ranks=st.integers(1, 5),
    epoch=st.integers(0, 2),
    batch_size=st.none() | st.integers(1, 4),
    remainder=st.sampled_from(["spread", "pad", "drop", "uneven"]),
)
def test_every_figure_is_what_iterating_gives(
    lengths, order, kind, ranks, epoch, batch_size, remainder
):
    order = ORDERS[order](len(lengths))
    plan, labels = PLANS[kind](order, lengths), [length % 3 for length in lengths]
    items = [len(plan) if kind == "order" else plan.length(e) for e in (0, epoch, epoch + 1)]
    assume(remainder != "drop" or min(items) >= ranks * (batch_size or 1))
    options = {"batch_size": batch_size, "remainder": remainder}
    samplers = passes(plan, ranks, epoch, **options)
    found = cr.report(samplers[-1], lengths=lengths, labels=labels).to_dict()

    def cost(batch):
        each = [lengths[sample] for sample in batch]
        return len(each) * max(each) if kind in ("order", "padded") else sum(each)

    turns = turns_of(plan, ranks, epoch, **options)
    batches = [batch for hand in turns.values() for batch in hand]
    flat = {turn: [each for batch in hand for each in batch] for turn, hand in turns.items()}
    by_rank = [[s for turn in flat if turn[1] == rank for s in flat[turn]] for rank in range(ranks)]
    real, _ = samplers[0].collect(by_rank)
    sizes, steps = list(map(len, batches)), max(map(len, samplers))
    data = sum(lengths[sample] for batch in batches for sample in batch)
    costs = {turn: sum(map(cost, hand)) for turn, hand in turns.items()}
    slowest = sum(max(costs.get((k, rank), 0) for rank in range(ranks)) for k in range(steps))
    room = max(map(cost, batches)) if kind == "order" else LIMIT
    following = turns_of(plan, ranks, epoch + 1, **options)
    draws = Counter(labels[sample] for sample in real)
    assert found == {
        "epoch": epoch,
        "world_size": ranks,
        "samples": len(real),
        "distinct": len(set(real)),
        "batches": len(batches),
        "steps": steps,
        "batch_size": {
            "min": min(sizes),
            "median": statistics.median(sizes),
            "mean": pytest.approx(statistics.mean(sizes)),
            "max": max(sizes),
        },
        "padding": pytest.approx(1 - data / sum(costs.values())),
        "fill": pytest.approx(data / room / len(batches)),
        "waiting": pytest.approx(1 - sum(costs.values()) / slowest / ranks),
        "skipped": 0,
        "dropped": len(order) - len(real),
        "repeated": sum(sampler.padding for sampler in samplers),
        "mates_kept": pytest.approx(share_kept(company(turns), company(following))),
        "costliest": peak(costs),
        "longest": peak({turn: max(lengths[s] for s in own) for turn, own in flat.items()}),
        "largest": peak({turn: len(own) for turn, own in flat.items()}),
        "labels": [
            {"name": name, "size": size, "draws": draws[name], "passes": draws[name] / size}
            for name, size in sorted(Counter(labels).items())
        ],
        "sources": [],
    }


@pytest.mark.parametrize("start", [0, 10**15])
def test_mates_do_not_depend_on_the_size_of_indices(start):
    order = cr.indices(60, start=start).shuffle().cycle(70)
    expected = share_kept(*(company(turns_of(order, 1, e, batch_size=9)) for e in (0, 1)))
    assert cr.report(cr.Sampler(order, batch_size=9)).mates_kept == pytest.approx(expected)


def test_an_order_that_never_changes_keeps_all_mates():
    assert cr.report(cr.Sampler(cr.indices(600_000), batch_size=2)).mates_kept == 1


def test_without_lengths_it_gives_what_it_can():
    found = cr.report(cr.Sampler(cr.indices(7), batch_size=2, rank=0, world_size=2))
    assert (found.padding, found.fill, found.costliest, found.longest) == (None,) * 4
    assert found.waiting == 1 / 8
    assert "Padding" not in repr(found)


def test_an_empty_plan():
    found = cr.report(cr.Sampler(cr.pack(cr.indices(0), [], 4)), labels=[])
    assert (found.samples, found.steps, found.fill, found.largest) == (0, 0, None, None)
    assert "Samples" in repr(found)


def test_fill_is_in_the_plans_own_unit():
    sampler = cr.Sampler(cr.batch_by_length(cr.indices(2), [4, 4], budget=10))
    assert (cr.report(sampler).padding, cr.report(sampler).fill) == (0, 0.8)
    other = cr.report(sampler, lengths=[100, 50])
    assert (other.padding, other.fill) == (0.25, 0.8)


def test_of_several_columns_the_tightest_counts():
    plan = cr.batch_by_length(cr.indices(2), [[100, 4], [50, 4]], budget=[1000, 10])
    assert cr.report(cr.Sampler(plan)).fill == 0.8


def test_oversize_samples():
    with pytest.warns(UserWarning, match="skipping"):
        skipping = cr.report(cr.Sampler(cr.pack(cr.indices(3), [2, 9, 2], 4, oversize="skip")))
    alone = cr.report(cr.Sampler(cr.pack(cr.indices(3), [2, 9, 2], 4, oversize="alone")))
    assert (skipping.samples, skipping.skipped, skipping.dropped) == (2, 1, 0)
    assert (alone.samples, alone.skipped, alone.fill) == (3, 0, 1)


def test_drop_last_counts_as_dropped():
    plan = cr.batch_by_group(cr.indices(8), [0] * 5 + [1] * 3, 2, drop_last=True)
    plan = cr.balance(plan, [1] * 8, group=2)
    found = cr.report(cr.Sampler(plan, rank=0, world_size=2, remainder="drop"))
    assert (found.samples, found.dropped) == (4, 4)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda mix: mix,
        lambda mix: mix.shuffle().repeat_each(2),
        lambda mix: mix.at_epoch(0),
        lambda mix: mix.cycle(20),
        lambda mix: cr.pack(mix, [1] * 110, 4),
    ],
)
@pytest.mark.parametrize("epoch", [0, 3])
def test_passes_per_source(wrap, epoch):
    plan = wrap(cr.mix(cr.parts([100, 10]), [3, 1], size=40, phases={1: [1, 1]}))
    [sampler] = passes(plan, 1, epoch)
    sources = cr.report(sampler).sources
    drawn = Counter(s >= 100 for item in sampler for s in batches_in(item, plan)[0])
    assert [(each.name, each.draws, each.passes) for each in sources] == [
        ("indices(100)", drawn[False], drawn[False] / 100),
        ("indices(10, start=100)", drawn[True], drawn[True] / 10),
    ]


@pytest.mark.parametrize(("capacity", "fill"), [(5, 0.8), (4, 1)])
def test_a_mix_of_batches_has_a_limit_if_its_sources_agree(capacity, fill):
    first, second = cr.parts([8, 4])
    plans = [cr.pack(first, [2] * 12, 5), cr.pack(second, [2] * 12, capacity)]
    found = cr.report(cr.Sampler(cr.mix_batches(plans, [1, 1], num_batches=8)))
    assert found.fill == fill
    assert [each.passes for each in found.sources] == [1, 2]


def test_a_running_pass_is_left_alone():
    plan = cr.pack(cr.indices(50).shuffle(), range(50), 60)
    sampler = cr.Sampler(plan)
    steps = iter(sampler)
    first, state = next(steps), sampler.state_dict()
    assert cr.report(sampler).samples == 50
    assert sampler.state_dict() == state
    assert [first, *steps] == plan.tolist()


def test_the_rank_is_not_settled_by_it(monkeypatch):
    sampler = cr.Sampler(cr.indices(8))
    assert cr.report(sampler).world_size == 1
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("WORLD_SIZE", "4")
    assert list(sampler) == [1, 5]


@pytest.mark.parametrize(
    "make",
    [
        lambda: cr.pack(cr.indices(4).cycle(2 * 10**9), [1] * 4, 4),
        lambda: cr.pack(cr.weighted([1] * 10**4), [1] * 10**4, 100).cycle(10**7),
    ],
)
def test_an_epoch_too_long_to_walk_and_not_lazy_is_refused(make):
    with pytest.raises(ValueError, match=r"too long to walk.*cycle"):
        cr.report(cr.Sampler(make()))


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match=r"cr.Sampler\(plan\)"):
        cr.report(cr.indices(3))
    for name in ("lengths", "labels"):
        with pytest.raises(ValueError, match=f"{name} has 2 entries"):
            cr.report(cr.Sampler(cr.indices(3)), **{name: [1, 2]})
    with pytest.raises(ValueError, match=r"lengths\[1\] is nan"):
        cr.report(cr.Sampler(cr.indices(2)), lengths=[1, np.nan])


@pytest.mark.parametrize("labels", [[b"a", b"b"], np.array(["2020", "2021"], "M8[D]"), [0.5, 1]])
def test_the_dict_is_json(labels):
    found = cr.report(cr.Sampler(cr.indices(2)), lengths=[0, 0], labels=labels).to_dict()
    assert json.loads(json.dumps(found, allow_nan=False)) == found


@pytest.mark.parametrize("size", [30, 200, 250])
@pytest.mark.parametrize("batch", [lambda mix: mix, lambda mix: cr.pack(mix, [1, 2] * 100, 4)])
@pytest.mark.parametrize("epoch", [0, 1])
def test_a_cycle_counts_all_the_mixs_epochs_that_it_covers(size, batch, epoch):
    mix = cr.mix(cr.parts([100, 100]), [1, 0], size=100, phases={1: [0, 1], 2: [1, 2]})
    [sampler] = passes(batch(mix).cycle(size), 1, epoch)
    sources = cr.report(sampler).sources
    drawn = Counter(s // 100 for item in sampler for s in batches_in(item, sampler.plan)[0])
    assert [each.draws for each in sources] == [drawn[0], drawn[1]]


@pytest.mark.parametrize(
    "plan",
    [
        cr.batches_from(lambda epoch: [[0, 1]], name="pair"),
        cr.batch_by_group(cr.indices(2), [0, 0], 2),
        cr.class_batches([0, 0], classes=1, per_class=2),
    ],
    ids=repr,
)
def test_only_a_pack_is_taken_to_have_no_padding(plan):
    assert cr.report(cr.Sampler(plan), lengths=[1, 9]).padding == pytest.approx(8 / 18)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda plan: plan.cycle(3),
        lambda plan: cr.mix_batches([plan]),
        lambda plan: plan.skip(1, at=0),
    ],
)
def test_what_drop_last_leaves_out_of_a_stream_is_never_a_false_0(wrap):
    dropping, keeping = (
        cr.batch_by_group(cr.indices(12), [0] * 7 + [1] * 5, 4, drop_last=drop)
        for drop in (True, False)
    )
    found = [
        cr.report(cr.Sampler(plan)).dropped for plan in (dropping, wrap(dropping), wrap(keeping))
    ]
    assert found == [4, None, 0]


def test_each_of_the_two_epochs_is_planned_once(monkeypatch):
    plan, epochs = cr.batch_by_length(cr.indices(9).shuffle(), range(9), 20), []
    plan_epoch = plan._plan._plan
    monkeypatch.setattr(
        plan._plan, "_plan", lambda epoch: epochs.append(epoch) or plan_epoch(epoch)
    )
    cr.report(cr.Sampler(plan))
    assert sorted(epochs) == [0, 1]


def test_an_epoch_is_reported_though_the_next_cannot_be_dealt():
    plan = cr.batches_from(lambda epoch: [[0], [1]][epoch:], name="shrinking")
    found = cr.report(cr.Sampler(plan, rank=0, world_size=2, remainder="drop"))
    assert (found.steps, found.mates_kept) == (1, None)
