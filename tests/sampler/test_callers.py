"""A sampler in a loader that is not tracked: its state is right, or refused."""

import pickle
import queue
import threading
from itertools import islice

import pytest
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, get_worker_info

import croupier as cr
from tests.plans import flat

ORDER = cr.indices(40).shuffle()
WORKERS = [{"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}]


def by_batch_sampler(order=ORDER, **options):
    sampler = cr.Sampler(order, batch_size=2)
    return sampler, DataLoader(range(40), batch_sampler=sampler, collate_fn=list, **options)


def by_sampler(order=ORDER, **options):
    sampler = cr.Sampler(order)
    return sampler, DataLoader(range(40), 2, sampler=sampler, collate_fn=list, **options)


each_loader = pytest.mark.parametrize("make", [by_batch_sampler, by_sampler])


@each_loader
@pytest.mark.parametrize("workers", [{}, *WORKERS], ids=str)
def test_the_state_counts_what_a_dataloader_has_delivered(make, workers):
    sampler, loader = make(**workers)
    assert [sampler.state_dict()["position"] for _ in loader] == list(range(2, 41, 2))
    assert flat(list(islice(loader, 3))) == ORDER.tolist(1)[:6]
    assert (sampler.epoch, sampler.state_dict()["position"]) == (1, 6)
    assert [flat(list(loader)) for _ in range(2)] == [ORDER.tolist(1), ORDER.tolist(2)]


@each_loader
@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_a_peek_at_an_epoch_that_the_workers_prefetch_whole_costs_nothing(make, workers):
    sampler, loader = make(order := cr.indices(4).shuffle(), **workers)
    next(iter(loader))
    assert [flat(list(loader)) for _ in sampler.epochs(2)] == [order.tolist(0), order.tolist(1)]


@pytest.mark.parametrize("at", [3, 19])
def test_a_move_under_prefetching_workers_is_refused_before_their_next_batch(at):
    sampler, loader = by_batch_sampler(num_workers=1)
    list(islice(batches := iter(loader), at))
    sampler.seek(1)
    with pytest.raises(RuntimeError, match=r"wrong ones.*Loader"):
        next(batches)


def test_an_iterator_that_was_left_lying_may_still_be_read():
    sampler, loader = by_batch_sampler(num_workers=1)
    next(lying := iter(loader))
    for epoch in sampler.epochs(2):
        assert flat(list(loader)) == ORDER.tolist(epoch)
    assert next(lying) == ORDER.tolist()[2:4]
    assert (sampler.epoch, sampler.remaining) == (1, 0)


class Regrouped(BatchSampler):
    def __iter__(self):
        return iter([list(self.sampler)[:20], [0]])


@pytest.mark.parametrize("is_regrouped", [False, True])
def test_where_no_count_tells_what_has_arrived_a_state_waits_for_the_end(is_regrouped):
    sampler, loader = by_batch_sampler(num_workers=1, in_order=False)
    if is_regrouped:
        batches = Regrouped(sampler := cr.Sampler(ORDER), 20, False)
        loader = DataLoader(range(40), batch_sampler=batches, num_workers=1)
    next(batches := iter(loader))
    with pytest.raises(cr.StateError, match=r"may have drawn.*Loader"):
        sampler.state_dict()
    list(batches)
    del batches
    assert sampler.state_dict()["position"] == 40


def in_a_thread(steps):
    waiting = queue.Queue()
    threading.Thread(target=lambda: [*map(waiting.put, [*steps, None])]).start()
    yield from iter(waiting.get, None)


def test_a_prefetching_thread_is_refused_unless_it_lies_within_track():
    sampler = cr.Sampler(ORDER)
    for steps in (sampler, sampler.track(sampler)):
        list(in_a_thread(steps))
        with pytest.raises(cr.StateError, match=r"another thread.*sampler.track"):
            sampler.state_dict()
    tracked = sampler.track(in_a_thread(sampler))
    assert [sampler.state_dict()["position"] for _ in tracked] == list(range(1, 41))


def test_training_may_run_in_a_thread():
    sampler = cr.Sampler(ORDER)
    assert list(in_a_thread(sampler.state_dict()["position"] for _ in sampler))[:2] == [1, 2]


class Iterated(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make(get_worker_info().id))


MADE_HERE = cr.Sampler(ORDER)
SAVED = pickle.dumps(MADE_HERE)
FOR_EACH = [cr.Sampler(ORDER, rank=rank, world_size=2) for rank in range(2)]


@pytest.mark.parametrize(
    ("make", "workers"),
    [
        (lambda _: MADE_HERE, 2),
        (lambda _: pickle.loads(SAVED), 1),
        (lambda _: cr.Sampler(ORDER), 2),
        (lambda _: FOR_EACH[0], 2),
    ],
)
def test_a_sampler_in_a_loaders_workers_is_refused(make, workers):
    batches = iter(DataLoader(Iterated(make), None, num_workers=workers))
    with pytest.raises(RuntimeError, match="every worker repeats"):
        list(batches)
    batches._shutdown_workers()  # left to the garbage collector, each takes five seconds


@pytest.mark.parametrize(
    "make", [FOR_EACH.__getitem__, lambda rank: cr.Sampler(ORDER, rank=rank, world_size=2)]
)
def test_unless_it_was_given_a_rank_for_that_worker(make):
    assert sorted(DataLoader(Iterated(make), None, num_workers=2)) == list(range(40))
