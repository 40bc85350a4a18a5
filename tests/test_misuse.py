"""Calls that work, but seldom do what was meant. Each warns once, and only where it should."""

import pickle
from contextlib import contextmanager
from itertools import islice

import numpy as np
import pytest
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import croupier as cr

SHUFFLED = cr.indices(1000).shuffle()


@contextmanager
def warns_once(cure):
    with pytest.warns(UserWarning, match=cure) as caught:
        yield
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("plan", [SHUFFLED, cr.pack(SHUFFLED, [1] * 1000, 2)], ids=repr)
@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("cut", [islice, lambda steps, n: zip(range(n), steps, strict=False)])
def test_breaking_off_the_same_epoch_again_and_again(plan, tracked, cut):
    sampler = cr.Sampler(plan, batch_size=10)
    with pytest.raises(RuntimeError, match=r"epochs.*set_epoch.*cycle"):
        [list(cut(sampler.track(sampler) if tracked else sampler, 10)) for _ in range(10)]
    assert sampler.epoch == 0


def test_peeks_fixed_orders_and_chosen_epochs_may_be_broken_off():
    fixed = SHUFFLED.at_epoch(0)
    peeked, chosen, looped = (cr.Sampler(SHUFFLED, batch_size=10) for _ in range(3))
    evaluated = [cr.Sampler(fixed), cr.Sampler(cr.pack(fixed, [1] * 1000, 2))]
    for _ in looped.epochs(9):
        next(iter(peeked))
        chosen.set_epoch(0)
        for sampler in [chosen, looped, *evaluated]:
            assert len(list(islice(sampler, 10))) == 10


def test_a_peek_at_a_tracked_loader_that_batches_by_itself_is_a_peek():
    sampler = cr.Sampler(SHUFFLED)
    loader = sampler.track(DataLoader(range(1000), 8, sampler=sampler))
    assert len({tuple(next(iter(loader)).tolist()) for _ in range(9)}) == 1


class Iterated(IterableDataset):
    def __init__(self, sampler=None):
        self.sampler = sampler

    def __iter__(self):
        worker = get_worker_info()
        own = cr.Sampler(cr.indices(8), rank=worker.id, world_size=worker.num_workers)
        return iter(own if self.sampler is None else self.sampler)


class Unpickled(Iterated):
    """As a spawned worker gets it."""

    def __iter__(self):
        return iter(pickle.loads(self.sampler))


@pytest.mark.parametrize("wrap", [Iterated, lambda sampler: Unpickled(pickle.dumps(sampler))])
def test_a_sampler_copied_into_a_loaders_workers(wrap):
    loader = DataLoader(wrap(cr.Sampler(SHUFFLED)), None, num_workers=2)
    with pytest.raises(UserWarning, match="batch_sampler="):  # the workers inherit the filter
        list(loader)


def test_a_sampler_made_in_a_worker_is_fine():
    assert sorted(DataLoader(Iterated(), None, num_workers=2)) == list(range(8))


@pytest.mark.parametrize("maker", [cr.order_from, cr.batches_from])
def test_a_function_that_gives_an_epoch_differently(maker):
    random, shape = np.random.default_rng(0), (50,) if maker is cr.order_from else (10, 5)
    plan = maker(lambda epoch: random.permutation(50).reshape(shape), name="impure")
    with warns_once(r"make\(0\) of 'impure'.*default_rng"):
        for epoch in [1, 0, 1, 0]:
            plan.take([0], epoch=epoch)


def test_the_same_samples_cut_differently_count_as_another_result():
    cuts = iter([[[0, 1], [2]], [[5]], [[0], [1, 2]]])
    plan = cr.batches_from(lambda epoch: next(cuts), name="cuts")
    with warns_once("another result"):
        plan.tolist(1), plan.tolist(0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: cr.mix([cr.indices(900), cr.indices(100)]),
        lambda: cr.mix([cr.indices(900).shuffle(), cr.indices(100).shuffle(blocks=10)], [1, 2]),
        lambda: cr.mix([cr.indices(9), cr.indices(3)], [1, 0], size=5, phases={2: [1, 1]}),
        lambda: cr.mix_batches([cr.pack(cr.indices(n), [1] * 9, 2) for n in (9, 4)]),
    ],
)
def test_sources_that_all_count_from_0(make):
    with warns_once("cr.parts"):
        make()


def test_sources_may_overlap_on_purpose():
    everything = cr.indices(900)
    for other in [
        cr.subset(range(100)),
        cr.where([True] * 100).shuffle(),
        cr.weighted(np.ones(100)),
        cr.balanced([0, 1] * 50),
        everything[:100],
        everything.shuffle(),
        cr.indices(0),
    ]:
        assert len(cr.mix([everything, other])) == 900 + len(other)
    assert len(cr.mix([everything, cr.indices(1000)], [0, 1])) == 1000  # a dataset that has grown


@pytest.mark.parametrize("plan", [cr.subset([7, 8, 9]), cr.pack(cr.indices(3), [1] * 3, 1)])
def test_indices_of_a_plan(plan):
    with warns_once(r"len\(plan\)"):
        assert cr.indices(plan) == cr.indices([7, 8, 9]) == cr.indices(3)


def test_indices_of_a_dataset_dict():
    import datasets

    rows = datasets.Dataset.from_dict({"n": [1, 2, 3]})
    splits = datasets.DatasetDict(a=rows, b=rows)
    with warns_once("cr.parts"):
        cr.indices(splits)
    assert cr.parts(splits.values()) == [cr.indices(rows), cr.indices(3, start=3)]


def test_groups_that_can_never_fill_a_batch():
    groups = ["common"] * 100 + ["rare"] * 7 + ["undrawn"]
    order = cr.indices(107).shuffle()
    with warns_once(r"groups \['rare'\].*lower batch_size"):
        cr.batch_by_group(order, groups, 8, drop_last=True)
    for each, size in [(order, 7), (order.repeat_each(2), 8), (cr.weighted([1] * 107), 8)]:
        assert len(cr.batch_by_group(each, groups, size, drop_last=True))


@pytest.mark.parametrize("ask", [cr.Sampler.step, cr.Sampler.seek])
def test_counting_steps_after_a_resume_between_two(ask):
    state = {**cr.Sampler(cr.indices(40)).state_dict(), "position": 6}
    between, aligned = (cr.Sampler(cr.indices(40), batch_size=size) for size in (4, 3))
    between.load_state_dict(state), aligned.load_state_dict(state)
    assert between.step(1, epoch=0) == [4, 5, 6, 7]
    ask(aligned, 1)
    next(iter(between))
    with pytest.raises(ValueError, match="load the state"):
        ask(between, 1)
