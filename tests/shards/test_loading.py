"""A Loader on shards: what it reads, what it holds, and what it does when a read fails."""

import random
import threading
import time
import weakref
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import croupier as cr
from croupier import shards
from croupier.frameworks.torch import Loader, current_draw
from croupier.sampler import reading
from croupier.shards import _tar
from tests.plans import flat, job
from tests.shards import writers

ROWS = writers.rows(96, size=2000)
SPLIT = {"split": cr.Split()}


class Store(shards.Shards):
    """Counts its reads, and the bytes of its blocks that are alive."""

    def __init__(self, sizes, delay=0):
        super().__init__(sizes, list)
        self.block_bytes, self.delay = np.multiply(sizes, 100), delay
        self.reads, self.alive, self.most = [], weakref.WeakSet(), 0
        self.lock = threading.Lock()

    def load(self, block):
        with self.lock:
            self.alive.add(rows := Block(*self.block_starts[block : block + 2]))
            self.reads.append(block)
            self.most = max(self.most, sum(100 * len(each.rows) for each in self.alive))
        time.sleep(self.delay)
        return rows


class Block:
    def __init__(self, start, stop):
        self.rows = range(start, stop)

    def __getitem__(self, row):
        return self.rows[row]


def loaded(data, sampler, **options):
    return Loader(data, sampler, **{"collate_fn": list, "seed": None} | options)


def our_threads():
    return [each for each in threading.enumerate() if each.name.startswith("croupier")]


def augment(row):
    return int(row["__key__"]), row["bin"][:4], current_draw().seed, random.random()


def by_step(ranks):
    return [sorted(row for part in step for row in part) for step in zip(*ranks, strict=True)]


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_job_reads_each_block_once_whatever_its_workers(workers):
    data = Store([0, *[10, 30, 0, 20, 20] * 8])
    for sampler in job(data.shuffle(lanes=4).batch(16), 2, **SPLIT):
        expected = [sampler.step(k) for k in range(len(sampler))]
        assert list(loaded(data, sampler, num_workers=workers)) == expected
    assert sorted(data.reads) == np.flatnonzero(data.block_bytes).tolist()


def test_a_resume_on_other_ranks_reads_only_the_open_blocks_again():
    data = Store([20] * 10)
    plan = data.shuffle(lanes=2).batch(10)
    for stop in range(1, 20):
        first, data.reads = job(plan, 2, **SPLIT), []
        early = by_step([*islice(loaded(data, each), stop)] for each in first)
        data.reads, later = [], job(plan, 2 + stop % 2, **SPLIT)
        for sampler in later:
            sampler.load_state_dict(first[0].state_dict())
        rest = by_step(loaded(data, each) for each in later)
        assert early + rest == [*map(sorted, plan.tolist())]
        assert set(data.reads) == {row // 20 for row in flat(rest)}
        assert max(Counter(data.reads).values()) == len(later) - 1


def test_blocks_are_read_ahead_and_together_and_dropped_after_their_last_use():
    data = Store([10] * 400, delay=0.002)
    steps = iter(loaded(data, cr.Sampler(data.shuffle(lanes=4).batch(8))))
    next(steps)
    assert len(data.reads) > 8
    assert len(our_threads()) > 8
    assert len(list(steps)) == 499
    assert data.most <= 1000 * (2 * 4 + 32 + 4)
    assert (len(data.reads), len(data.alive), our_threads()) == (400, 0, [])


@pytest.mark.parametrize("window", [1, 3])
def test_the_reports_memory_is_enough_and_is_never_exceeded(window):
    data = Store(np.random.RandomState(0).randint(20, 60, 200))
    sampler = cr.Sampler((order := data.shuffle(lanes=8, window=window)).batch(16))
    memory = cr.report(sampler).memory
    with pytest.raises(ValueError, match=rf"{memory:,} bytes .* data\.shuffle.* fewer lanes"):
        next(iter(loaded(data, sampler, memory=memory - 1)))
    assert not data.reads
    assert flat(list(loaded(data, sampler, memory=memory))) == order.tolist()
    assert data.most <= memory
    assert len(data.reads) < 1.15 * 200


def test_when_memory_runs_short_blocks_are_read_again_and_nothing_is_lost():
    data = Store([20] * 40)
    order = data.shuffle(lanes=2).cycle(2400)
    assert flat(list(loaded(data, cr.Sampler(order.batch(8)), memory=8000))) == order.tolist()
    assert data.most <= 8000
    assert len(data.reads) <= 120
    data.reads, order = [], cr.concat([cr.indices(data), cr.indices(data).shuffle()])
    assert flat(list(loaded(data, cr.Sampler(order.batch(8)), memory=40_000))) == order.tolist()
    assert data.most <= 40_000


@pytest.mark.parametrize("ranks", [1, 64])
def test_a_full_shuffle_is_refused_on_every_rank_unless_it_fits(ranks):
    data = Store([50] * 400)
    for sampler in job(cr.indices(data).shuffle().batch(256), ranks, **SPLIT)[::31]:
        with pytest.raises(ValueError, match=r"memory is 500,000, .* data\.shuffle"):
            next(iter(loaded(data, sampler, memory=500_000)))
        assert (data.reads, sampler.state_dict()["position"]) == ([], 0)
    assert len(list(loaded(data, sampler, memory=2_000_000))) == len(sampler)
    assert max(Counter(data.reads).values()) == 1


@pytest.mark.parametrize("options", [{}, SPLIT, {"split": cr.Split(np.arange(600) % 7 + 1)}])
def test_stored_order_needs_the_memory_of_one_block(options):
    data = Store([10, 50, 0, 40] * 6)
    for order in (cr.indices(data), cr.indices(data)[::7], cr.indices(data).repeat_each(2)):
        data.reads, sampler = [], cr.Sampler(order.batch(250), rank=1, world_size=2, **options)
        expected = [sampler.step(k) for k in range(len(sampler))]
        assert list(loaded(data, sampler, memory=5000)) == expected
        assert (data.most, max(Counter(data.reads).values())) == (5000, 1)


def test_a_block_beyond_memory_is_refused_unread_unless_the_plan_leaves_it_out():
    data = shards.read([writers.parquet("a", ROWS[:9], 1), writers.parquet("b", ROWS, 96)])
    Path("b.parquet").unlink()
    with pytest.raises(ValueError, match=r"memory is 9,000, but a block of .*b\.parquet takes"):
        next(iter(loaded(data, cr.Sampler(cr.indices(data).batch(2)), memory=9000)))
    assert flat(list(loaded(data, cr.Sampler(cr.indices(9).batch(2)), memory=9000))) == ROWS[:9]


def test_any_plan_works_on_a_plain_tar_beside_blocks_in_lanes(monkeypatch):
    monkeypatch.setattr(_tar, "BLOCK", 30_000)
    data = shards.read({"tar": writers.tar("a", ROWS), "table": writers.parquet("a", ROWS)})
    order = cr.mix([data.parts["tar"].shuffle(), data.shuffle(data.parts["table"], lanes=2)])
    monkeypatch.setattr(_tar, "load", None)
    steps = loaded(data, cr.Sampler(order.batch(8)), memory=30_000)
    assert flat(list(steps)) == [ROWS[index % 96] for index in order.tolist()]


def test_the_bytes_of_another_stores_blocks_are_judged_by_the_first():
    reads = []
    data = shards.Shards([20] * 40, lambda at: reads.append(at) or [{"x": [np.ones(99)]}] * 20)
    assert len(list(loaded(data, cr.Sampler(data.shuffle(lanes=2).batch(8)), memory=10**5))) == 100
    assert sorted(reads) == [*range(40)]
    with pytest.raises(ValueError, match="fewer lanes"):
        next(iter(loaded(data, cr.Sampler(data.shuffle(lanes=8).batch(8)), memory=10**5)))


def test_all_ranks_judge_the_bytes_alike():
    data = shards.Shards([8] * 40, lambda at: [bytes(999 if at < 20 else 1)] * 8)
    for sampler in job(data.shuffle(lanes=8).batch(8), 2, **SPLIT):
        with pytest.raises(ValueError, match="fewer lanes"):
            next(iter(loaded(data, sampler, memory=20_000)))


def test_a_rank_that_gets_no_step_reads_nothing():
    data = shards.Shards([2], None.__eq__)
    loader = loaded(data, cr.Sampler(data.shuffle(), rank=2, world_size=3, remainder="uneven"))
    with pytest.raises(ValueError, match="has no next step"):
        loader.peek()
    assert list(loader) == []


def test_a_full_shuffle_is_refused_though_no_block_comes_twice_in_sight(monkeypatch):
    monkeypatch.setattr(reading, "_MOST_SAMPLES", 2000)
    data = Store([1000] * 2000)
    rows, options = cr.indices(data), {"rank": 0, "world_size": 64} | SPLIT
    with pytest.raises(ValueError, match=r"200,000,000 bytes .* data\.shuffle"):
        loaded(data, cr.Sampler(rows.shuffle().batch(64), **options), memory=10**7).peek()
    uneven = cr.concat([rows[: 10**6 : 200], rows[10**6 :]])
    for order in (data.shuffle(lanes=128), uneven, cr.mix([rows[:-9:100], rows[-9:]])):
        assert loaded(data, cr.Sampler(order.batch(64), **options), memory=200_000).peek()


def test_a_few_rows_of_a_large_plain_tar_are_read_by_themselves(monkeypatch):
    monkeypatch.setattr(_tar, "BLOCK", 200_000)
    data = shards.read(writers.tar("a", ROWS))
    monkeypatch.setattr(_tar, "load", None)
    sampler = cr.Sampler(cr.indices(data)[::95], batch_size=2)
    assert list(loaded(data, sampler, memory=300_000)) == [ROWS[::95]]


class Wrapper:
    def __init__(self, data):
        self.data = data

    def __getitem__(self, index):
        return self.data[index]


class Batched(Wrapper):
    def __getitems__(self, indices):
        return self.data.__getitems__(indices)


@pytest.mark.parametrize(
    "wrap",
    [
        Wrapper,
        Batched,
        lambda data: Subset(data, torch.arange(640).flip(0)),
        lambda data: Subset(
            ConcatDataset([range(9), data, range(9)]), [*range(9, 639), 0, 657] * 2
        ),
    ],
)
def test_shards_within_another_dataset_are_read_as_well(wrap):
    dataset, order = wrap(data := Store([10] * 64)), Store([10] * 64).shuffle(lanes=16)
    steps = list(loaded(dataset, cr.Sampler(order.batch(16)), memory=30_000))
    assert len(data.reads) <= 64
    assert flat(steps) == [dataset[index] for index in order.tolist()]
    assert list(loaded(dataset, cr.Sampler(order.batch(16)), num_workers=1)) == steps
    with pytest.raises(ValueError, match=r"data\.shuffle"):
        loaded(dataset, cr.Sampler(cr.indices(640).shuffle()), memory=30_000).peek()


def test_a_subset_keeps_each_draws_seed():
    data = shards.read(writers.parquet("a", ROWS), transform=augment)
    steps = [
        list(loaded(each, cr.Sampler(data.shuffle().batch(8)), seed=0))
        for each in (data, Subset(data, range(96)))
    ]
    assert steps[0] == steps[1]


@pytest.mark.parametrize("write", writers.EACH)
def test_each_draw_has_the_same_seed_on_any_ranks_and_workers(write):
    data = shards.read([write(at, ROWS[at::8]) for at in range(8)], transform=augment)
    order = data.shuffle(cr.indices(data).repeat_each(2), lanes=4)

    def run(plan, ranks, workers=None, **options):
        given = {"num_workers": 1, "multiprocessing_context": workers} if workers else {}
        ranks = [list(loaded(data, each, seed=0, **given)) for each in job(plan, ranks, **options)]
        return sorted(flat(ranks))

    whole = run(order.batch(48), 1, **SPLIT)
    assert len({seed for _, _, seed, _ in whole}) == 192
    assert whole == run(order.batch(48), 5, **SPLIT) == run(order.batch(48), 2)
    assert whole == run(order.batch(48), 3, split=cr.Split(np.arange(96), micro_batches=2))
    assert whole == run(order.batch(48), 1, "spawn" if write is writers.parquet else "fork")
    assert run(order, 1, batch_size=12) == run(order, 5, batch_size=3)


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}]
)
def test_threads_end_and_blocks_go_when_a_pass_is_broken_off(options):
    data = Store([10] * 100)
    loader = loaded(data, cr.Sampler(data.shuffle(lanes=4).batch(8)), **options)
    first = loader.peek()
    assert (our_threads(), len(data.alive)) == ([], 0)
    for number, step in enumerate(loader):
        assert our_threads()
        assert step == first or number
        if number == 3:
            break
    assert (our_threads(), len(data.alive)) == ([], 0)


def test_a_replan_and_a_look_in_mid_pass():
    data = Store([10] * 20)
    order, steps = data.shuffle(lanes=2), []
    loader = loaded(data, sampler := cr.Sampler(order.batch(8)))
    for step in loader:
        steps.append(step)
        if len(steps) == 3:
            sampler.replan(sampler.plan.then(order.batch(16), at=loader.state_dict()))
        if len(steps) == 5:
            assert loader.peek() == sampler.plan.tolist()[5]
    assert (steps, our_threads()) == (sampler.plan.tolist(), [])


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}]
)
def test_a_replan_keeps_its_blocks_and_drops_those_that_it_leaves_out(options):
    data = Store([10] * 40)
    kept, gone = (data.shuffle(part, lanes=2) for part in cr.parts([200, 200]))
    sampler = cr.Sampler(cr.mix([kept, gone], size=160).batch(8))
    for number, _ in enumerate(loader := loaded(data, sampler, **options)):
        if number == 2:
            new = cr.mix([kept, gone], [1, 0], size=160).batch(8)
            sampler.replan(sampler.plan.then(new, at=loader.state_dict()))
        if number == 3:
            assert all(block.rows.start < 200 for block in [*data.alive])
    again = len(data.reads) - len({*data.reads})  # those that ended in the prefetched steps
    assert again <= (2 if options else 0)
    assert not data.alive


def test_looking_ahead_across_a_cycles_passes_plans_each_once(monkeypatch):
    data, planned = Store([10] * 200), []
    packs = cr.pack(data.shuffle(lanes=2), np.ones(2000), 4)
    make = packs._plan._plan
    monkeypatch.setattr(packs._plan, "_plan", lambda epoch: planned.append(epoch) or make(epoch))
    assert len(list(loaded(data, cr.Sampler(packs.cycle(1100)), seed=0, memory=100_000))) == 1100
    assert planned == [0, 1]


@pytest.fixture
def remote(s3):
    for at in range(8):
        writers.parquet(at, ROWS[12 * at : 12 * at + 12], 6)
    url = s3.put(".")
    data = shards.read(f"{url}/*.parquet", storage_options=s3.options)
    plan = data.shuffle(lanes=2).batch(4)
    return url, data, plan, [[ROWS[index] for index in batch] for batch in plan.tolist()]


def test_a_run_from_a_slow_store_that_drops_connections_is_exact(remote, s3):
    _, data, plan, expected = remote
    s3.set(delay=0.05, drop=2)
    assert list(loaded(data, cr.Sampler(plan), num_workers=2)) == expected
    assert s3.counts()["most_at_once"] >= 4


@pytest.mark.parametrize(("fault", "workers"), [("cut", 0), ("replaced", 1), ("refused", 0)])
def test_a_failure_in_mid_run_names_the_file_and_resumes_exactly(remote, s3, fault, workers):
    url, data, plan, expected = remote
    name = Path(data.locate(plan.tolist()[-1][0])[0]).name
    whole, steps = Path(name).read_bytes(), []
    other = writers.parquet("other", writers.rows(12, start=500, size=2000), 6).read_bytes()
    loader = loaded(data, cr.Sampler(plan), memory=40_000, num_workers=workers)
    steps.append(next(running := iter(loader)))
    s3.write(f"{url}/{name}", {"cut": whole[:-99], "replaced": other, "refused": whole}[fault])
    s3.set(refuse=fault == "refused")
    with pytest.raises((ValueError, OSError), match=rf"{url}/{name}|\.parquet cannot be reached"):
        steps.extend(running)
    assert (loader.state_dict()["position"], our_threads()) == (len(steps), [])
    s3.set()
    s3.write(f"{url}/{name}", whole)
    again = loaded(shards.read(f"{url}/*.parquet", storage_options=s3.options), cr.Sampler(plan))
    again.load_state_dict(loader.state_dict())
    assert steps + list(again) == expected
