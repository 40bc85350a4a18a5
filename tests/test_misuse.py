"""Calls that work, but seldom do what was meant. Each is refused, and its right twin is not."""

import pickle
from itertools import islice

import numpy as np
import pytest
from torch.utils.data import DataLoader

import croupier as cr
from tests.plans import quietly

SHUFFLED = cr.indices(1000).shuffle()


def refused(cure, kind=ValueError):
    return pytest.raises(kind, match=cure)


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


@pytest.mark.parametrize("maker", [cr.order_from, cr.batches_from])
def test_a_function_that_gives_an_epoch_differently(maker):
    random, shape = np.random.default_rng(0), (50,) if maker is cr.order_from else (10, 5)
    plan = maker(lambda epoch: random.permutation(50).reshape(shape), name="impure")
    plan.take([0], epoch=1)
    with refused(r"make\(0\) of 'impure'.*default_rng"):
        plan.take([0], epoch=0)


def test_the_same_samples_cut_differently_count_as_another_result():
    cuts = iter([[[0, 1], [2]], [[5]], [[0], [1, 2]]])
    plan = cr.batches_from(lambda epoch: next(cuts), name="cuts")
    with refused("another result"):
        plan.tolist(1), plan.tolist(0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: cr.mix([cr.indices(900), cr.indices(100)]),
        lambda: cr.mix([cr.indices(20).shuffle(), cr.indices(20).shuffle()]),
        lambda: cr.mix([cr.indices(each).shuffle(len(each[0])) for each in (["a"], ["bb"])]),
        lambda: cr.concat([cr.indices(30), cr.indices(10)]),
        lambda: cr.mix([cr.balanced([0, 1] * 15), cr.balanced([0, 1] * 5)]),
        lambda: cr.mix([cr.where([True] * 15).shuffle(), cr.weighted([1, 2])]),
        lambda: cr.mix([cr.indices(900).shuffle(), cr.indices(100).shuffle(blocks=10)], [1, 2]),
        lambda: cr.mix([cr.indices(9), cr.indices(3)], [1, 0], size=5, phases={2: [1, 1]}),
        lambda: cr.mix_batches([cr.pack(cr.indices(n), [1] * 9, 2) for n in (9, 4)]),
    ],
)
def test_sources_that_all_count_from_0(make):
    with refused("cr.parts"):
        make()
    assert pickle.loads(pickle.dumps(quietly(make)())) == quietly(make)()


def test_sources_may_overlap_on_purpose():
    everything = cr.indices(900)
    for other in [
        cr.subset(range(100)),
        cr.where([True] * 100).shuffle(),
        cr.weighted(np.ones(100)),
        cr.balanced([0, 1] * 50),
        everything[:100],
        everything.shuffle(),
        cr.indices(900).shuffle(1),
        cr.parts([100, 800])[0],
        cr.indices(0),
    ]:
        assert len(cr.mix([everything, other])) == 900 + len(other)
    assert len(cr.mix([everything, cr.indices(1000)], [0, 1])) == 1000  # a dataset that has grown
    moved = cr.parts([2, 3])[1][cr.balanced([0, 1, 1])]
    for other in (cr.where([0, 0, 0, 1]), cr.weighted([1, 2]), moved):
        assert len(cr.mix([cr.balanced([0, 1]), other])) == 2 + len(other)


@pytest.mark.parametrize("plan", [cr.subset([7, 8, 9]), cr.pack(cr.indices(3), [1] * 3, 1)])
def test_indices_of_a_plan(plan):
    for counted in (plan, cr.Sampler(plan), DataLoader([7, 8, 9])):
        with refused(r"len\(plan\)", TypeError):
            cr.indices(counted)
    assert cr.indices({2: "c", 0: "a", 1: "b"}) == cr.indices([7, 8, 9]) == cr.indices(3)


def test_indices_of_a_dataset_dict():
    import datasets

    rows = datasets.Dataset.from_dict({"n": [1, 2, 3]})
    splits = datasets.DatasetDict(a=rows, b=rows)
    with refused("cr.parts", TypeError):
        cr.indices(splits)
    assert cr.parts(splits.values()) == [cr.indices(rows), cr.indices(3, start=3)]


def test_groups_that_can_never_fill_a_batch():
    groups = ["common"] * 100 + ["rare"] * 7 + ["undrawn"]
    order = cr.indices(107).shuffle()
    with pytest.warns(UserWarning, match=r"groups \['rare'\].*lower batch_size"):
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


@pytest.mark.parametrize(
    "order",
    [
        cr.balanced([0] * 90 + [1] * 10),
        cr.mix(cr.parts([90, 10]), [1, 1]),
        cr.indices(50).cycle(100),
    ],
    ids=repr,
)
def test_a_validation_set_sliced_from_an_order_that_repeats(order):
    with refused("cr.divide"):
        order.at_epoch(0)[80:]
    assert order.at_epoch(0)[:80].tolist() == order.tolist()[:80]


def test_a_slice_that_shares_no_sample_with_the_rest():
    assert cr.indices(3).repeat_each(2)[4:].tolist() == [2, 2]
    assert len(cr.mix(cr.parts([10**9, 10])).at_epoch(0)[10**9 :]) == 10


@pytest.mark.parametrize("kept", [[0], [4], [0, 1, 3, 4]])
def test_dividing_a_part_again_with_the_same_seed(kept):
    folds = cr.divide(range(1000), [1] * 5)
    keys = cr.concat(folds[fold] for fold in kept).tolist()
    with refused("another seed"):
        cr.divide(keys, [1, 1])
    assert min(map(len, cr.divide(keys, [1, 1], seed=1))) > 50
    assert 0 in {min(map(len, cr.divide(range(n, n + 3), [1, 1]))) for n in range(50)}


def test_a_cleaned_copy_of_a_source_that_was_removed_earlier():
    web, books = cr.parts([20, 20])
    plan = cr.mix([web, books], size=40).then(cr.mix([books], size=40), at=10)
    with refused("weight 0"):
        plan.then(cr.mix([web[:15], books], size=40), at=20)
    back = plan.then(cr.mix([web, books], size=40), at=20).tolist()
    assert [each for each in back if each < 20] == list(range(15))


def test_a_function_may_have_any_attributes():
    class Make:
        def _call(self): ...

        def __call__(self, epoch):
            return [epoch]

    assert list(cr.Sampler(cr.order_from(Make(), name="odd").shuffle())) == [0]
