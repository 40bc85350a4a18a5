"""`Loader`, with torch's real workers."""

import copy
import json
import multiprocessing
import os
import pickle
import random
import signal
import traceback
from collections import Counter
from contextlib import suppress
from itertools import islice

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, IterableDataset, StackDataset, Subset, get_worker_info

import croupier as cr
from croupier import tokens
from croupier.frameworks._torch_loader import options_of
from croupier.frameworks.torch import Loader, current_draw
from tests.frameworks.augmented import AtOnce, Augmented, Dying, Failing, Noisy, mixed_up, noise
from tests.plans import at_least_two, batched, flat, items_of, orders, splits
from tests.sampler.loaders import Prefetching

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument")

ORDER = cr.indices(24).shuffle()
FORKED = {"num_workers": 2}
PERSISTENT = {"num_workers": 2, "persistent_workers": True}
any_workers = pytest.mark.parametrize("workers", [{}, FORKED, PERSISTENT], ids=str)


def of_four(dataset=None, plan=ORDER, **options):
    return Loader(dataset or Augmented(), cr.Sampler(plan, batch_size=4), **options)


def rows(batches):
    return [batch.tolist() for batch in batches]


def as_it_is(samples):
    return samples


def generators():
    return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()


@st.composite
def deals(draw):
    if draw(st.booleans()):
        return draw(batched | at_least_two), draw(splits())
    plan, batch_size = draw(orders | batched | at_least_two), draw(st.none() | st.integers(1, 4))
    remainder = draw(st.sampled_from(["spread", "spread", "pad", "uneven"]))
    return plan, {"batch_size": batch_size, "remainder": remainder}


def draws_of(plan, world_size, state, seed, **options):
    """Those of the whole job, without the repeats."""
    found = []
    for rank in range(world_size):
        sampler = cr.Sampler(plan, rank=rank, world_size=world_size, **options)
        sampler.load_state_dict(state)
        sampler.set_epoch(state["epoch"])
        for step in Loader(Noisy(), sampler, collate_fn=as_it_is, seed=seed):
            marked = zip(flat(step), flat(sampler.repeats()), strict=True)
            found += [sample for sample, is_repeat in marked if not is_repeat]
    return found


@given(deals(), st.integers(1, 6), st.integers(0, 2), st.data())
def test_a_draw_is_the_same_from_any_place_on_any_ranks(deal, world_size, epoch, data):
    plan, options = deal
    items = items_of(plan, epoch)
    start = cr.Sampler(plan).state_dict() | {"epoch": epoch}
    alone = draws_of(plan, 1, start, 0)
    places = [(index, epoch, at) for at, item in enumerate(items) for index in flat(item)]
    assert [(index, *draw[:2]) for index, draw, _ in alone] == places
    assert len({draw.seed for _, draw, _ in alone}) == len(alone)

    later = start | {"position": (position := data.draw(st.integers(0, len(items))))}
    left = Counter(sample for sample in alone if sample[1].position >= position)
    dealt = draws_of(plan, world_size, later, 0, **options)
    assert Counter(dealt) <= left if options["remainder"] == "drop" else Counter(dealt) == left
    unseeded = draws_of(plan, world_size, later, None, **options)
    assert [each[:2] for each in unseeded] == [(i, d._replace(seed=None)) for i, d, _ in dealt]


@pytest.mark.parametrize("split", [None, cr.Split(), cr.Split([3, 1], micro_batches=2)])
def test_copies_of_one_sample_differ_whichever_ranks_they_fall_on(split):
    plan = cr.indices(2).repeat_each(4).batch(8)
    start = cr.Sampler(plan).state_dict()
    draws = draws_of(plan, 4, start, 0, split=split)
    assert len({numbers for *_, numbers in draws}) == 8
    assert sorted(draws) == sorted(draws_of(plan, 1, start, 0))


def test_another_seed_or_epoch_gives_other_numbers():
    loaders = [of_four(plan=cr.indices(4), seed=seed) for seed in (0, 1, (0, 1))]
    numbers = torch.cat([batch for each in loaders for _ in range(2) for batch in each])[:, 2:]
    assert len(numbers.unique()) == 3 * 2 * 4 * 3


def in_steps(rank=0, world_size=1, **options):
    sampler = cr.Sampler(ORDER.batch(6), split=cr.Split(), rank=rank, world_size=world_size)
    return Loader(Augmented(), sampler, **options)


def die_in_epoch_1(checkpoint):
    os.setsid()
    list(loader := in_steps(0, 2, **PERSISTENT))
    for _ in loader:
        checkpoint.write_text(json.dumps(loader.state_dict()))
        os.killpg(0, signal.SIGKILL)


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """The state that a job of two ranks left."""
    checkpoint = tmp_path_factory.mktemp("killed") / "state.json"
    job = multiprocessing.get_context("fork").Process(target=die_in_epoch_1, args=[checkpoint])
    job.start()
    job.join(60)
    assert job.exitcode == -signal.SIGKILL
    return json.loads(checkpoint.read_text())


SPAWNED = {"num_workers": 1, "multiprocessing_context": "spawn"}
PINNED = {"pin_memory": True}


@pytest.mark.parametrize(
    ("ranks", "stop"),
    [
        ([{}, PINNED, FORKED, FORKED | PINNED, PERSISTENT], 3),
        ([SPAWNED | PINNED | {"persistent_workers": True}], 3),
        ([{}, SPAWNED, PERSISTENT | PINNED], 2),
    ],
    ids=["forked", "spawned once", "spawned"],
)
def test_after_a_kill_other_ranks_and_workers_give_the_same_tensors(killed, ranks, stop):
    whole, parts = in_steps(), []
    expected = rows(batch for _ in range(stop) for batch in whole)[5:]
    for rank, workers in enumerate(ranks):
        (loader := in_steps(rank, len(ranks), **workers)).load_state_dict(killed)
        parts.append([batch for _ in loader.sampler.epochs(stop) for batch in loader])
    assert rows(map(torch.cat, zip(*parts, strict=True))) == expected


@any_workers
def test_a_resume_gives_the_same_augmentation_in_collate_fn_too(workers):
    whole = of_four(collate_fn=mixed_up)
    expected = rows([*whole, *whole])
    stopped = of_four(collate_fn=mixed_up, **FORKED)
    assert rows(islice(stopped, 3)) == expected[:3]
    resumed = of_four(collate_fn=mixed_up, **workers)
    resumed.load_state_dict(stopped.state_dict())
    assert rows(batch for _ in resumed.sampler.epochs(2) for batch in resumed) == expected[3:]


def test_persistent_workers_learn_the_epoch():
    loader = of_four(**PERSISTENT)
    assert [torch.cat(list(loader))[:, 1].unique().item() for _ in range(3)] == [0, 1, 2]


@any_workers
def test_the_training_processs_generators_are_left_alone(workers):
    loader = of_four(collate_fn=mixed_up, **workers)
    noise()
    before = generators()
    loader.peek()
    for _ in loader:
        assert generators() == before


def test_dropout_resumes_once_torchs_generator_is_restored():
    def masks(loader):
        for _ in loader.sampler.epochs(2):
            for _ in loader:
                yield torch.nn.functional.dropout(torch.ones(32)).tolist()

    run = masks(loader := of_four())
    list(islice(run, 3))
    state, generator, expected = loader.state_dict(), torch.get_rng_state(), list(run)
    (resumed := of_four()).load_state_dict(state)
    torch.set_rng_state(generator)
    assert list(masks(resumed)) == expected
    assert len(expected) == 9


def test_without_a_seed_the_dataset_draws_from_the_process():
    torch.manual_seed(3)
    expected = [torch.rand(()).item() for _ in range(4)]
    torch.manual_seed(3)
    loader = of_four(seed=None)
    loader.peek()
    assert next(iter(loader))[:, -1].tolist() == expected


def test_without_a_seed_new_workers_differ_by_epoch_and_rank():
    def numbers(epoch, rank):
        sampler = cr.Sampler(cr.indices(2), rank=rank, world_size=2)
        sampler.set_epoch(epoch)
        return next(iter(Loader(Noisy(), sampler, seed=None, num_workers=1)))[2][0]

    before = generators()
    assert len({numbers(0, 0), numbers(0, 0), numbers(1, 0), numbers(0, 1)}) == 3
    assert generators() == before


def test_it_collates_at_the_depth_of_the_step():
    def first(plan, collate_fn=None, flat=False, **options):
        sampler = cr.Sampler(plan, **options)
        return next(iter(Loader("abcdef", sampler, collate_fn=collate_fn, flat=flat)))

    order, halves = cr.indices(6), cr.Split(micro_batches=2)
    assert first(order, str.upper) == "A"
    assert first(order, "".join, batch_size=2) == first(order.batch(2), "".join) == "ab"
    assert first(order.batch(4), "".join, split=cr.Split()) == "abcd"
    assert first(order.batch(4), "".join, split=halves) == ["ab", "cd"]
    assert first(order.batch(4), "".join, flat=True, split=halves) == "ab"
    assert first(order.batch(2), tuple, batch_size=2) == (["a", "b"], ["c", "d"])
    assert first(order.batch(2), batch_size=2) == [["a", "b"], ["c", "d"]]
    tensors = next(iter(Loader(range(6), cr.Sampler(order.batch(4), split=halves))))
    assert rows(tensors) == [[0, 1], [2, 3]]


def test_getitems_is_called_once_for_a_batch_and_is_seeded():
    batches = list(of_four(AtOnce(), collate_fn=list))
    assert {size for batch in batches for _, size, _ in batch} == {4}
    assert len({numbers for batch in batches for *_, numbers in batch}) == 24
    assert list(of_four(Subset(AtOnce(), range(24)), collate_fn=list, **FORKED)) == batches


class OneByOne(AtOnce):
    __getitem__ = Noisy.__getitem__


@pytest.mark.parametrize(
    "dataset", [Subset(Noisy(), range(24)), StackDataset(Noisy()), OneByOne()], ids=type
)
def test_a_wrapper_or_subclass_keeps_a_seed_for_each_draw(dataset):
    by_four = flat(list(of_four(dataset, collate_fn=list)))
    assert by_four == list(Loader(dataset, cr.Sampler(ORDER), collate_fn=as_it_is))


@any_workers
def test_a_peek_gives_the_next_step_and_moves_nothing(workers):
    plain = of_four(plan=cr.indices(10).shuffle())
    expected = rows([*plain, *plain, *plain])
    loader = of_four(plan=plain.sampler.plan, **workers)
    seen, peeked = [], [loader.peek()]
    for _ in loader.sampler.epochs(2):
        for batch in loader:
            state = loader.state_dict()
            seen, peeked = [*seen, batch], [*peeked, loader.peek()]
            assert loader.state_dict() == state
    assert (rows(seen), rows(peeked)) == (expected[:6], expected[:7])


def test_a_peek_follows_a_load_a_break_and_set_epoch():
    loader = of_four()
    first = rows(islice(loader, 3))
    state = loader.state_dict()
    assert [loader.peek().tolist() for _ in range(12)] == first[:1] * 12
    loader.load_state_dict(state)
    assert loader.peek().tolist() == rows(loader)[0] == rows(of_four())[3]
    loader.set_epoch(0)
    assert loader.peek().tolist() == first[0]
    with pytest.raises(ValueError, match="no next step"):
        of_four(plan=cr.indices(0)).peek()


@any_workers
def test_a_look_a_rollback_and_a_replan_within_a_pass(workers):
    expected, loader = rows(of_four()), of_four(**workers)
    steps = iter(loader)
    assert rows(islice(steps, 2)) == expected[:2]
    state = loader.state_dict()
    next(iter(loader))
    assert rows(islice(steps, 2)) == expected[2:4]
    loader.load_state_dict(state)
    assert next(steps).tolist() == expected[2]
    loader.sampler.replan(ORDER.skip(4, at=loader.state_dict()))
    assert [batch[:, 0].tolist() for batch in steps] == ORDER.batch(4).tolist()[4:]


@pytest.mark.parametrize("is_flat", [False, True])
def test_a_tracked_wrapper_counts_in_its_place(is_flat):
    def make(flat=False):
        sampler = cr.Sampler(ORDER.batch(4), split=cr.Split(micro_batches=2))
        return Loader(Noisy(), sampler, collate_fn=list, flat=flat)

    expected = list(make(is_flat))
    ahead, inner, flat_inner = make(), make(), make(is_flat)
    for outer in [
        ahead.sampler.track(Prefetching(ahead, 3), flat=is_flat),
        inner.sampler.track(inner, flat=is_flat),
        flat_inner.sampler.track(flat_inner),
    ]:
        assert list(islice(outer, 4)) == expected[:4]
        outer.load_state_dict(outer.state_dict())
        assert list(outer) == expected[4:]


def fails_at_12(loader, error, message):
    with pytest.raises(error, match=message) as raised:
        list(loader)
    traceback.clear_frames(raised.tb)  # torch waits 5 s for each worker that a cycle has held
    del raised
    assert loader.state_dict()["position"] == 12


@any_workers
@pytest.mark.parametrize("seed", [0, None])
def test_an_error_names_the_sample_and_the_step_and_loses_nothing(workers, seed):
    loader = of_four(Failing(), cr.indices(24), seed=seed, **workers)
    loader.sampler.seek(1)
    fails_at_12(loader, KeyError, r"(?s)broken file.*dataset\[13\].*step 3 of epoch 0")
    with pytest.raises(RuntimeError, match="no sample is being drawn"):
        current_draw()


class FailingOnce:
    def __init__(self, at):
        self.waiting = {at}

    def __getitem__(self, index):
        if index in self.waiting:
            raise OSError(self.waiting.pop())
        return index


@pytest.mark.parametrize("step", [0, 1, 3])
@pytest.mark.parametrize("loop", [lambda sampler: sampler.epochs(1), lambda _: range(1)])
def test_after_an_error_a_new_loop_goes_on_from_the_state(step, loop):
    order, seen = cr.indices(24).shuffle(), []
    loader = of_four(FailingOnce(order.tolist()[4 * step]), order)
    for _ in range(2):
        with suppress(OSError):
            for _ in loop(loader.sampler):
                for batch in loader:
                    seen += batch.tolist()
    assert seen == order.tolist()


def test_but_an_evaluation_begins_again_and_a_loop_may_give_the_epoch_up():
    loader = of_four(FailingOnce(13), cr.indices(24))
    fails_at_12(loader, OSError, "13")
    assert len(list(loader)) == 6
    loader = of_four(Failing(), cr.indices(24))
    for _ in loader.sampler.epochs(2):
        fails_at_12(loader, KeyError, "broken file")


@any_workers
def test_a_dataset_that_raises_stop_iteration_does_not_end_the_epoch(workers):
    loader = of_four(Failing(error=StopIteration), cr.indices(24), **workers)
    fails_at_12(loader, RuntimeError, r"dataset\[13\]")


def test_a_killed_worker_is_an_error():
    loader = of_four(Dying(), cr.indices(24), num_workers=1)
    fails_at_12(loader, RuntimeError, "killed|exited unexpectedly")


def test_a_resume_reads_nothing_earlier():
    loader = of_four(Failing(10**6, at=0), cr.indices(10**6))
    loader.sampler.seek(100_000)
    assert next(iter(loader)).tolist() == [400_000, 400_001, 400_002, 400_003]


def test_a_plan_beyond_the_dataset_is_refused():
    with pytest.raises(ValueError, match="index 20, but the dataset has 20"):
        of_four(Noisy(20))
    with pytest.raises(ValueError, match="index 24, but the dataset has 24"):
        of_four(Noisy(24), ORDER.then(cr.indices(30), at=(5, 0)))
    loader = of_four(Noisy(24))
    loader.sampler.replan(ORDER.then(cr.indices(30), at=(5, 0)))
    with pytest.raises(ValueError, match="index 24"):
        next(iter(loader))


def test_a_plan_that_only_looks_too_long_is_taken():
    assert len(list(of_four(Noisy(4), cr.weighted([1, 1, 1, 1, 0, 0], size=8)))) == 2
    assert rows(of_four({7: 1, 90: 2}, cr.subset([7, 90]))) == [[1, 2]]
    data = tokens.Sequences(tokens.Corpus(np.arange(64)), 8)
    loader = of_four(data, cr.mix([data.parts[0].shuffle()], size=40))
    assert [batch["input_ids"].shape for batch in loader] == [(4, 8)] * 10


def test_a_plan_of_other_token_files_is_refused(tmp_path):
    for first, name in enumerate("ab"):
        np.save(tmp_path / name, np.arange(first, first + 64, dtype=np.uint16))
    own, other = (tokens.Sequences(tokens.read(tmp_path / f"{name}.npy"), 8) for name in "ab")
    assert len(list(of_four(own, own.parts[0]))) == 2
    with pytest.raises(ValueError, match=r"a\.npy"):
        of_four(other, own.parts[0])


class Stream(IterableDataset):
    def __iter__(self):
        yield 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shuffle": True}, "shuffle is True, but the sampler chooses"),
        ({"batch_size": 4}, "batch_size is 4"),
        ({"drop_last": True}, "drop_last"),
        ({"batch_sampler": [[0]]}, "batch_sampler"),
        ({"in_order": False, "num_workers": 1}, "in_order=True"),
        ({"seed": 0.5}, "seed must be an int"),
        ({"collate_fn": 3}, "collate_fn must be a function"),
        ({"flat": True}, "micro_batches=k"),
        ({"dataset": Stream()}, "dataset must take an index"),
        ({"sampler": ORDER}, r"cr.Sampler\(plan\)"),
        ({"workers": 2}, "workers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Loader(**{"dataset": Noisy(), "sampler": cr.Sampler(ORDER)} | options)


def fail_nowhere(worker):
    get_worker_info().dataset.at = None


def test_a_hosts_options_carry_over_and_workers_see_the_users_dataset():
    host = DataLoader(Failing(), 8, True, collate_fn=list, worker_init_fn=fail_nowhere, **FORKED)
    loader = of_four(host.dataset, **options_of(host))
    assert (loader.dataset, loader.worker_init_fn) == (host.dataset, fail_nowhere)
    assert list(loader) == ORDER.batch(4).tolist()


def test_restarted_workers_see_a_changed_dataset():
    loader = of_four(dataset := list(range(24)), **PERSISTENT)
    list(loader)
    dataset[:] = [0] * 24
    assert any(flat(rows(loader)))
    loader.restart_workers()
    assert not any(flat(rows(loader)))


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_holds_it_with_its_replans(tmp_path):
    steps = iter(loader := of_four(**FORKED))
    next(steps)
    loader.sampler.replan(ORDER.skip(4, at=12))
    next(steps)
    dcp.save({"loader": loader}, checkpoint_id=tmp_path)
    dcp.load({"loader": (resumed := of_four())}, checkpoint_id=tmp_path)
    assert rows(resumed) == (rest := rows(steps))
    assert len(rest) == 3


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_goes_on_by_itself(clone):
    steps = iter(loader := of_four())
    list(islice(steps, 2))
    assert rows(clone(loader)) == rows(steps) == rows(of_four())[2:]
