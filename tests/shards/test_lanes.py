"""The order in lanes, and how it is batched, dealt, changed, saved and reported."""

import json
import pickle
import subprocess
import sys
from collections import Counter
from itertools import chain
from math import gcd
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import croupier as cr
from croupier import shards
from croupier.cli.commands import app
from tests import plans
from tests.plans import flat, job
from tests.shards import writers
from tests.shards.model import Model

some = settings(max_examples=settings().max_examples // 2)
LENGTHS = np.random.RandomState(0).randint(1, 13, 4000)
SIZES = np.random.RandomState(0).randint(20, 60, 96).tolist()
DATA = shards.Shards(SIZES, list)
BATCHERS = {
    "by length": lambda order: cr.batch_by_length(order, LENGTHS, 40),
    "pack": lambda order: cr.pack(order, LENGTHS, 30),
    "loose pack": lambda order: cr.pack(order, LENGTHS, 30, slack=0.1),
    "by group": lambda order: cr.batch_by_group(order, LENGTHS % 3, 4),
}


@st.composite
def shuffles(draw, sources=1):
    """Orders of one dataset, each with its model. Blocks may be one, few, empty or very unequal."""
    size = st.sampled_from([0, 1, 2, 3, 5, 8])
    sizes = draw(st.lists(size, max_size=5) | st.lists(size, min_size=45, max_size=90))
    sizes.insert(draw(st.integers(0, len(sizes))), draw(st.sampled_from([sources, 9, 300])))
    data, made = shards.Shards(sizes, list), []
    parts = cr.parts([len(data) // sources] * sources)
    if draw(st.booleans()):
        parts = cr.divide(range(len(data)), [2] * sources + [1])[:sources]
    for part in parts:
        options = {
            "lanes": draw(st.integers(1, 9) | st.just(64)),
            "window": draw(st.integers(1, 3)),
        }
        options["seed"] = draw(plans.seeds)
        made.append((data.shuffle(part, **options), Model(sizes, part.tolist(), **options)))
    return made


@given(shuffles(), st.integers(0, 3))
def test_the_order_is_the_models_and_has_each_row_once(made, epoch):
    [(order, model)] = made
    rows = order.tolist(epoch)
    assert rows == model.epoch(epoch)
    assert sorted(rows) == sorted(chain(*model.lanes.values()))
    for position in range(0, len(rows), 17):
        assert [*order._plan.find_all(rows[position], epoch)] == [position]


@some
@given(shuffles(sources=2), st.data())
def test_steps_are_the_same_on_any_ranks_and_are_shared_out_by_lane(made, data):
    orders, keys = [each for each, _ in made], made[0][1].keys() | made[1][1].keys()
    size = data.draw(st.integers(1, 100))
    plan = cr.mix(orders, seed=1).batch(size)
    if len(orders[0]) and len(orders[1]):
        more = cr.mix(orders, [3, 1], size=150).batch(size + 7)
        plan = data.draw(
            st.sampled_from(
                [plan, more.cycle(3), plan.then(more, at=len(plan) // 2), plan.skip(1, at=0)]
            )
        )
    ranks, epoch = data.draw(st.integers(1, 64)), data.draw(st.integers(0, 1))
    sampler = cr.Sampler(plan, split=cr.Split(), rank=0, world_size=ranks)
    for k, batch in enumerate(plan.tolist(epoch)[:4]):
        parts = [sampler.step(k, epoch=epoch, rank=rank) for rank in range(ranks)]
        assert max(map(len, parts)) - min(map(len, parts)) <= 1
        assert flat(parts)[: len(batch)] == sorted(batch, key=keys.get)
        assert len(flat(parts)) == max(len(batch), ranks)


@some
@given(plans.LANES["lanes, batched"], plans.splits(), st.integers(1, 5), st.integers(1, 2))
def test_any_split_keeps_its_promises(plan, options, ranks, least):
    split, remainder = options.values()
    least = 1 if split.budget else least
    samplers = job(plan, ranks, min_size=least, **options)
    passes, kept = [*map(list, samplers)], []
    for k, (batch, *step) in enumerate(zip(plan.tolist(), *passes, strict=True)):
        assert step == [samplers[0].step(k, rank=rank) for rank in range(ranks)]
        parts = [part for own in step for part in (own if split.nests else [own])]
        assert min(map(len, parts)) >= least
        assert len({len(own) for own in step}) == 1 or not split.nests
        assert len({*map(len, parts)}) == 1 or remainder == "spread"
        assert len(flat(step)) <= max(len(batch), len(parts) * least) or remainder == "pad"
        for part in parts if split.budget else ():
            own = split.lengths[part].astype(int)
            assert (own.max() * len(own) if split.padded else own.sum()) <= split.budget
        kept += batch[: len(flat(step))]
    assert samplers[0].collect(map(flat, passes)) == (sorted(kept), sorted(kept))


@given(st.one_of(*plans.LANES.values()), st.integers(2, 7), plans.maybe, st.data())
def test_without_a_split_the_steps_hold_what_they_would_without_lanes(plan, ranks, size, data):
    options = {"batch_size": size, "rank": 0, "world_size": ranks}
    options["remainder"] = data.draw(st.sampled_from(["spread", "pad", "uneven"]))
    deal = cr.Sampler(plan, **options).deal(0)
    plain = type(deal).__base__((deal.plan, 0, 0), ranks, size, options["remainder"], None)
    items = [flat(item) if isinstance(item, list) else [item] for item in plan.tolist()]

    def step_of(deal, k):
        return [deal.step(k, rank) for rank in range(ranks) if k < deal.steps_of(rank)]

    for k in range(deal.steps)[-4:]:
        assert Counter(flat(step := step_of(deal, k))) == Counter(flat(step_of(plain, k)))
        resumed = type(deal)(
            (deal.plan, 0, deal.position_after(k, 0)), ranks, size, options["remainder"], None
        )
        assert step_of(resumed, 0) == step
        positions = deal.positions(k, 0)
        assert {*flat(step[:1])} <= {row for at in positions for row in items[at]}
    for steps in (None, range(deal.steps)):
        rows, _, places, _ = deal.hands(steps)
        assert rows.samples[np.argsort(places)][(places < 0).sum() :].tolist() == flat(items)


@some
@given(shuffles(), st.sampled_from([*BATCHERS]), st.integers(0, 2))
def test_batch_mates_come_from_one_window(made, batcher, epoch):
    [(order, model)] = made
    windows = [window for seat in model.lanes for window in model.windows(seat, epoch)]
    homes = {row: at for at, window in enumerate(windows) for row in window}
    batches = BATCHERS[batcher](order).tolist(epoch)
    assert sorted(flat(batches)) == sorted(homes)
    assert all(len({homes[row] for row in batch}) == 1 for batch in batches)


def test_a_window_is_batched_as_a_whole():
    order, model = DATA.shuffle(lanes=4, window=3), Model(SIZES, range(len(DATA)), 4, 3)
    windows = [window for seat in model.lanes for window in model.windows(seat, 0)]
    alone = [batch for rows in windows for batch in BATCHERS["by group"](cr.subset(rows)).tolist()]
    assert sorted(BATCHERS["by group"](order).tolist()) == sorted(alone)


def test_the_batchers_other_options():
    order = shards.Shards([1, 9, 1, 1, 20, 1], list).shuffle(lanes=4)
    assert min(map(len, cr.batch_by_length(order, LENGTHS, 72, min_size=3).tolist())) == 3
    assert flat(cr.pack(order, LENGTHS, 30, keep_order=True).tolist()) == order.tolist()
    by_position = cr.pack(order, LENGTHS, 30, window=9).tolist()
    assert by_position == cr.pack(cr.subset(order.tolist()), LENGTHS, 30, window=9).tolist()
    with pytest.warns(UserWarning, match="fewer than 12 samples in a window"):
        cr.batch_by_group(order, LENGTHS * 0, 12, drop_last=True)


def reads_of(plan, ranks, **options):
    """Counted, and the report must agree."""
    samplers = job(plan, ranks, **options)
    reads = Model(SIZES, [], 1, 1).reads([flat(list(each)) for each in samplers])
    samplers[0].set_epoch(0)
    assert cr.report(samplers[0]).reads == pytest.approx(reads, abs=0.02)
    return reads


@pytest.mark.parametrize("ranks", [1, 2, 3, 6, 8, 16])
def test_ranks_read_little_more_than_the_least_possible(ranks):
    order, most = DATA.shuffle(lanes=8), 1.15 + (ranks - gcd(ranks, 8)) / 8
    assert reads_of(order.batch(96), ranks, split=cr.Split()) < most
    assert reads_of(order, ranks, batch_size=96 // ranks) < most
    assert reads_of(order.batch(192), ranks, split=cr.Split(LENGTHS)) < most + ranks / 8


@pytest.mark.parametrize("batcher", BATCHERS)
def test_batches_keep_to_the_lanes_of_a_mix_and_through_changes(batcher):
    first, second = (DATA.shuffle(part, lanes=4) for part in cr.parts([2000, len(DATA) - 2000]))
    plan = BATCHERS[batcher](cr.mix([first, second]))
    assert reads_of(plan, 4) < 1.25
    changed = plan.then(cr.pack(cr.mix([first, second]), LENGTHS, 50), at=120)
    assert sorted(flat(changed.tolist())) == [*range(len(DATA))]
    assert reads_of(changed, 4) < 1.45
    early = flat(plan.tolist()[: len(plan) // 4])
    assert 0.45 < np.mean(np.less(early, 2000)) < 0.6
    plain = BATCHERS[batcher](first)
    assert reads_of(plain.then(cr.pack(first, LENGTHS, 50), at=60), 4) < 1.45


def test_passes_are_batched_apart():
    batches = BATCHERS["pack"](DATA.shuffle(lanes=4).cycle(3 * len(DATA))).tolist()
    assert Counter(flat(batches)) == dict.fromkeys(range(len(DATA)), 3)
    assert np.mean([len({*batch}) < len(batch) for batch in batches]) < 0.01
    assert max(Counter(flat(batches[: len(batches) // 4])).values()) == 1


@pytest.mark.parametrize("options", [{"split": cr.Split()}, {"batch_size": 2}])
def test_a_change_to_lanes_alters_no_earlier_step(options):
    plan = cr.indices(DATA).shuffle().batch(8)
    for old, new in zip(
        job(plan, 3, **options),
        job(plan.then(DATA.shuffle().batch(8), at=18), 3, **options),
        strict=True,
    ):
        assert [old.step(k) for k in range(3)] == [new.step(k) for k in range(3)]


def test_each_rank_and_each_step_draws_from_all_over_the_data():
    order = shards.Shards([4] * 1024, list).shuffle(lanes=64)
    assert all(sorted(eight) == [*range(8)] for eight in order.to_numpy().reshape(-1, 8) // 512)
    for sampler in job(order.batch(64), 8, split=cr.Split()):
        assert sorted(row // 512 for row in sampler.step(5)) == [*range(8)]


def test_the_default_lanes():
    def lanes_of(blocks, size=None, **options):
        data = shards.Shards([10] * blocks, list)
        data.block_bytes = size and np.full(blocks, size)
        return json.loads(cr.dumps(data.shuffle(**options)))["calls"][-1]["lanes"]

    assert [lanes_of(blocks) for blocks in (0, 1, 7, 8, 31, 32, 5000)] == [1, 1, 1, 2, 4, 8, 256]
    assert [lanes_of(5000, size) for size in (100, 2**24 - 1, 2**24, 2**32)] == [256, 128, 64, 1]
    assert (lanes_of(5000, 2**24, window=4), lanes_of(5000, order=cr.indices(80))) == (16, 2)


def test_sources_share_the_memory_and_their_orders_know_only_their_own_files():
    paths = {name: writers.parquet(name, writers.rows(64), group=1) for name in "abc"}
    data, grown = shards.read({"a": paths["a"], "b": paths["b"]}), shards.read(paths)
    order = data.shuffle(data.parts["b"])
    assert order == grown.shuffle(grown.parts["b"]) == data.shuffle(data.parts["b"], lanes=16)
    assert order._plan.facts.claims == data.claims()[1:]
    assert data.shuffle(cr.subset([3, 9]))._plan.facts.claims == data.claims()[:1]
    moved = shards.read({"a": paths["a"], "b": paths["b"].rename("moved.parquet")}, columns=["bin"])
    state = cr.Sampler(order).state_dict()
    cr.Sampler(moved.shuffle(moved.parts["b"])).load_state_dict(state)
    data.block_bytes[:] = 2**27
    assert data.shuffle(data.parts["b"]) == data.shuffle(data.parts["b"], lanes=4)
    assert data.shuffle() == data.shuffle(lanes=8)


def test_a_cleaned_source_carries_on_and_keeps_its_ranks():
    def mixed(order):
        return cr.mix({"web": DATA.shuffle(order, lanes=4)}, [1], size=3200).batch(32)

    plan = mixed(None).then(mixed(cr.where(is_kept := LENGTHS[: len(DATA)] > 2)), at=50)
    early, rows = set(flat(plan.tolist()[:50])), flat(plan.tolist()[50:])
    left = set(np.flatnonzero(is_kept).tolist()) - early
    assert len({*rows}) == len(rows)
    assert {*rows} < left
    assert reads_of(plan, 4, split=cr.Split()) < 1.2


def test_a_state_rebuilds_a_run_of_100_000_blocks_with_nothing_given():
    data = shards.Shards(np.random.RandomState(0).randint(10**6, 2 * 10**6, 10**5), list)
    sources = [data.shuffle(part) for part in cr.parts([10**11, len(data) - 10**11])]
    plan = cr.mix(sources, [7, 3], size=10**12).batch(8)
    sampler = cr.Sampler(plan, split=cr.Split(), rank=1, world_size=2)
    sample = sampler.step(10**10)[0]
    assert (10**10, 1) in [*sampler.deal(0).places_of(sample)]
    code = (
        "import sys, croupier as cr; print(cr.loads(sys.stdin.read()).take([10**10]));"
        "assert not {'croupier.shards', 'pyarrow'} & set(sys.modules)"
    )
    text = sampler.state_dict()["plan"]
    shown = subprocess.check_output([sys.executable, "-c", code], input=text, text=True)
    assert (
        json.loads(shown) == plan.take([10**10]) == pickle.loads(pickle.dumps(plan)).take([10**10])
    )


def test_the_report_has_a_ranks_memory_even_of_an_epoch_too_long_to_walk():
    data = shards.Shards([5000] * 2**15, list)
    data.block_bytes = np.full(2**15, 5000 * 2**10)
    plan = data.shuffle(lanes=8, window=2).batch(2**16)
    found = cr.report(cr.Sampler(plan, split=cr.Split(), rank=0, world_size=4))
    assert (found.distinct, found.reads, found.memory) == (None, 1, 4 * 5000 * 2**10)
    assert "Memory of a rank 19.53 MiB" in " ".join(repr(found).split())
    assert cr.report(cr.Sampler(DATA.shuffle())).to_dict()["memory"] is None


def test_the_command_reports_on_any_ranks_from_a_state_alone():
    data = shards.read(path := writers.parquet("a", writers.rows(128)))
    plan = data.shuffle(lanes=4).batch(8)
    Path("state.json").write_text(json.dumps(cr.Sampler(plan).state_dict()))
    path.unlink()
    for ranks, reads in [(4, 1), (8, 2)]:
        line = f"plan --state state.json --ranks {ranks} --json"
        shown = json.loads(CliRunner().invoke(app, line.split()).stdout)
        assert shown["reads"] == reads
        assert shown["memory"] == pytest.approx(data.block_bytes.max(), abs=4)


def test_bad_arguments():
    for arguments, message in [
        ({"order": cr.indices(9).shuffle()}, "changes with the epoch; give a fixed one"),
        ({"order": cr.subset([0, 5000])}, "order draws index 5000, but the data is <3,"),
        ({"order": cr.indices(shards.Shards([9], list))}, "another dataset"),
        ({"order": 0}, "order must be"),
        ({"lanes": 0}, "lanes must be"),
        ({"lanes": 2**17}, "lanes must be"),
        ({"order": "web"}, "one of data.parts, and a seed as seed="),
        ({"window": 0}, "window must be"),
        ({"seed": None}, "seed must be"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            DATA.shuffle(**arguments)
