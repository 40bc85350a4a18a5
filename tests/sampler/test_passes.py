"""When a pass begins, when it is complete, and which epoch comes next."""

import pickle
import tracemalloc
from itertools import islice

import numpy as np
import pytest

import croupier as cr
from tests.plans import flat, job

pytestmark = pytest.mark.filterwarnings("error")
ORDER = cr.indices(6).shuffle()


def epoch(number):
    return ORDER.to_numpy(number).reshape(3, 2).tolist()


def loaded(number, position):
    sampler = cr.Sampler(ORDER, batch_size=2)
    sampler.load_state_dict({**sampler.state_dict(), "epoch": number, "position": position})
    return sampler


@pytest.fixture
def sampler():
    return cr.Sampler(ORDER, batch_size=2)


def test_a_forgotten_set_epoch_still_moves_on(sampler):
    assert [list(sampler), list(sampler), sampler.epoch] == [epoch(0), epoch(1), 1]


def test_a_pass_is_complete_at_its_last_step(sampler):
    assert list(islice(sampler, 3)) == epoch(0)
    assert (sampler.epoch, sampler.remaining, len(sampler)) == (0, 0, 3)
    assert list(sampler) == epoch(1)


def test_set_epoch_replays_a_finished_epoch_and_leaves_a_running_pass_alone(sampler):
    steps = iter(sampler)
    first = next(steps)
    sampler.set_epoch(0)
    assert [first, *steps] == epoch(0)
    sampler.set_epoch(0)
    assert list(sampler) == epoch(0)


@pytest.mark.parametrize("exhaust", [False, True])
def test_a_state_from_an_epochs_end_resumes_with_all_of_the_next(sampler, exhaust):
    list(islice(sampler, 3 + exhaust))
    resumed = cr.Sampler(ORDER, batch_size=2)
    resumed.load_state_dict(sampler.state_dict())
    assert list(resumed) == epoch(1)


@pytest.mark.parametrize("set_first", [False, True])
def test_set_epoch_on_a_loaded_end_gives_an_empty_pass(sampler, set_first):
    calls = [
        lambda: sampler.load_state_dict(loaded(2, 6).state_dict()),
        lambda: sampler.set_epoch(2),
    ]
    for call in calls[:: -1 if set_first else 1]:
        call()
    assert [list(sampler), list(sampler)] == [[], epoch(3)]


def test_a_set_epoch_from_before_the_last_pass_does_not_pin_a_load(sampler):
    sampler.set_epoch(2)
    list(sampler)
    sampler.load_state_dict(sampler.state_dict())
    assert list(sampler) == epoch(3)


def test_after_a_break_the_next_pass_starts_where_the_broken_one_did():
    sampler = loaded(1, 2)
    assert next(iter(sampler)) == epoch(1)[1]
    assert sampler.state_dict()["position"] == 4
    assert list(sampler) == epoch(1)[1:]


@pytest.mark.parametrize("peeks", [False, True])
@pytest.mark.parametrize(("position", "asked"), [(2, 0), (6, 0), (2, 4), (0, 4)])
def test_a_loaded_place_is_given_up_only_on_purpose(position, asked, peeks):
    sampler = loaded(3, position)
    if peeks:
        next(iter(sampler))
    with pytest.raises(cr.StateError, match=r"throw away the loaded place.*seek\(0\)"):
        sampler.set_epoch(asked)
    sampler.seek(0)
    sampler.set_epoch(asked)
    assert list(sampler) == epoch(asked)


def test_set_epoch_may_leave_a_place_that_is_used_up_or_holds_nothing():
    ended, unbegun, trained = loaded(3, 6), loaded(0, 0), loaded(3, 2)
    trained.set_epoch(3)
    next(iter(trained))
    for sampler in (ended, unbegun, trained):
        sampler.set_epoch(4)
        assert list(sampler) == epoch(4)


@pytest.mark.parametrize(
    ("position", "expected"), [(4, {1: epoch(1)[2:], 2: epoch(2)}), (6, {2: epoch(2)})]
)
def test_epochs_yields_the_unfinished_ones(position, expected):
    sampler = loaded(1, position)
    assert {number: list(sampler) for number in sampler.epochs(3)} == expected
    assert list(sampler.epochs(3)) == []


def test_epochs_moves_on_after_a_break_and_follows_a_rollback(sampler):
    seen = []
    for number in sampler.epochs(4):
        seen.append((number, next(iter(sampler))))
        if len(seen) == 3:
            sampler.load_state_dict(loaded(1, 4).state_dict())
    steps = [(0, 0), (1, 0), (2, 0), (1, 2), (2, 0), (3, 0)]
    assert seen == [(number, epoch(number)[step]) for number, step in steps]


@pytest.mark.parametrize(("steps", "again"), [(1, 0), (2, 2), (3, 3), (5, 5)])
def test_a_second_loop_over_epochs_goes_on_where_the_first_stopped(sampler, steps, again):
    """One step is a look."""
    list(islice((step for _ in sampler.epochs(2) for step in sampler), steps))
    assert [step for _ in sampler.epochs(2) for step in sampler] == (epoch(0) + epoch(1))[again:]


@pytest.mark.parametrize("seeks", [False, True])
def test_but_a_pass_outside_it_or_after_a_seek_is_whole(sampler, seeks):
    list(islice((step for _ in sampler.epochs(1) for step in sampler), 2))
    if seeks:
        sampler.seek(0)
    assert [list(sampler) for _ in (sampler.epochs(1) if seeks else [0])] == [epoch(0)]


def test_an_empty_plan_has_epochs_too():
    sampler = cr.Sampler(cr.indices(0))
    assert [list(sampler) for _ in sampler.epochs(2)] == [[], []]
    assert (list(sampler), sampler.epoch) == ([], 2)


def place(sampler):
    state = sampler.state_dict()
    return state["epoch"], state["position"]


def test_a_running_pass_goes_on_from_where_the_sampler_is_moved(sampler):
    steps = iter(sampler)
    next(steps)
    sampler.set_epoch(5)
    assert (next(steps), place(sampler)) == (epoch(5)[0], (5, 2))
    sampler.seek(2)
    assert (list(steps), place(sampler)) == (epoch(5)[2:], (5, 6))


def test_setting_the_next_epoch_in_a_passes_last_step_does_not_prolong_it(sampler):
    seen = []
    for step in sampler:
        seen.append(step)
        if not sampler.remaining:
            sampler.set_epoch(1)
    assert (seen, list(sampler)) == (epoch(0), epoch(1))


@pytest.mark.parametrize("peeks", [False, True])
@pytest.mark.parametrize("at", range(2, 7))
def test_a_rollback_within_a_pass_goes_on_from_that_state(sampler, at, peeks):
    seen = []
    for _ in sampler.epochs(2):
        for step in sampler:
            seen.append(step)
            if len(seen) == at:
                sampler.load_state_dict(loaded(0, 2).state_dict())
                if peeks:
                    next(iter(sampler))
    whole = epoch(0) + epoch(1)
    assert seen == whole[:at] + whole[1:]


def test_a_peek_after_a_rollback_between_passes_loses_nothing(sampler):
    seen = []
    for _ in sampler.epochs(2):
        seen += sampler
        if len(seen) == 3:
            sampler.load_state_dict(loaded(0, 4).state_dict())
            next(iter(sampler))
            assert place(sampler) == (0, 4)
    assert seen == epoch(0) + epoch(0)[2:] + epoch(1)


def test_a_peek_in_mid_pass_does_not_spoil_the_state(sampler):
    places = []
    for _ in sampler:
        next(iter(sampler))
        places.append(place(sampler))
    assert places == [(0, 2), (0, 4), (0, 6)]


@pytest.mark.parametrize("look", [lambda sampler: next(iter(sampler)), list])
def test_a_look_after_each_epoch_costs_nothing(sampler, look):
    seen = []
    for number in sampler.epochs(10):
        seen.append(list(sampler))
        look(sampler)
        assert place(sampler) == (number, 6)
    assert seen == [*map(epoch, range(10))]


@pytest.mark.parametrize("is_within", [False, True])
def test_a_peek_at_a_resumed_epochs_last_step_does_not_use_it_up(is_within):
    sampler, seen = loaded(0, 4), []
    if not is_within:
        next(iter(sampler))
    for _ in sampler.epochs(2):
        if is_within:
            next(iter(sampler))
        seen += sampler
    assert seen == epoch(0)[2:] + epoch(1)


@pytest.mark.parametrize("taken", [1, 2])
@pytest.mark.parametrize("loop", [lambda _: range(3), lambda sampler: sampler.epochs(3)])
def test_an_iterator_that_is_left_lying_holds_nothing_up(sampler, taken, loop):
    lying = iter(sampler)
    list(islice(lying, taken))
    assert [list(sampler) for _ in loop(sampler)] == [*map(epoch, range(3))]
    assert place(sampler) == (2, 6)


def test_listing_the_epochs_beforehand_loses_none():
    sampler = loaded(1, 4)
    assert [list(sampler) for _ in list(sampler.epochs(3))] == [epoch(1)[2:], epoch(2)]


def test_seeking_to_the_end_gives_an_empty_pass(sampler):
    sampler.seek(3)
    assert [list(sampler), list(sampler)] == [[], epoch(1)]
    with pytest.raises(ValueError, match="k is 4"):
        sampler.seek(4)
    with pytest.raises(ValueError, match="k is 3"):
        sampler.step(3)


def test_a_pickled_sampler_carries_on():
    assert list(pickle.loads(pickle.dumps(loaded(1, 2)))) == epoch(1)[1:]


def test_a_sampler_pickled_in_mid_pass_goes_on_from_its_state(sampler):
    next(iter(sampler))
    assert list(pickle.loads(pickle.dumps(sampler))) == epoch(0)[1:]


def test_another_world_size_gets_exactly_the_rest():
    before = job(cr.indices(24), 2, batch_size=2)[1]
    list(islice(before, 2))
    after = job(cr.indices(24), 4, batch_size=2)
    for sampler in after:
        sampler.load_state_dict(before.state_dict())
    assert sorted(flat([list(sampler) for sampler in after])) == list(range(8, 24))


@pytest.mark.parametrize("size", [10**10, 10**15, 2**62])
def test_a_huge_epoch_starts_and_ends_in_constant_memory(size):
    order = cr.indices(size).shuffle()
    sampler = cr.Sampler(order, batch_size=256, rank=511, world_size=512)
    tracemalloc.start()
    first, *_ = (step[:2] for step in islice(sampler, 500))
    sampler.seek(len(sampler) - 3)
    assert sum(1 for _ in sampler) == 3
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert first == order.take([511, 1023]).tolist()
    assert sampler.state_dict()["position"] == size
    assert peak < 5e6


def test_long_passes_cross_blocks_without_a_seam():
    order = cr.indices(200_003).shuffle()
    for batch_size in [None, 7, 50_000]:
        sampler = cr.Sampler(order, batch_size=batch_size, rank=1, world_size=2, remainder="uneven")
        assert flat(list(sampler)) == order.to_numpy()[1::2].tolist()


def test_a_set_epoch_for_another_epoch_does_not_pin_a_load(sampler):
    sampler.set_epoch(0)
    sampler.load_state_dict(loaded(2, 6).state_dict())
    assert list(sampler) == epoch(3)


def test_after_seeking_to_the_end_epochs_starts_with_the_next(sampler):
    sampler.seek(3)
    assert list(sampler.epochs(3)) == [1, 2]


def test_seeking_stepping_and_breaking_off_inside_epochs_moves_on(sampler):
    seen = []
    for number in islice(sampler.epochs(2), 5):
        sampler.seek(1)
        seen.append((number, next(iter(sampler))))
    assert seen == [(0, epoch(0)[1]), (1, epoch(1)[1])]


@pytest.mark.parametrize("maker", [cr.order_from, cr.batches_from])
def test_a_pass_plans_its_epoch_once(maker):
    calls = []

    def make(number):
        calls.append(number)
        return range(600) if maker is cr.order_from else [[index] for index in range(600)]

    sampler = cr.Sampler(maker(make, name="counted"))
    assert [len(list(sampler)) for _ in range(3)] == [600] * 3
    assert calls == [0, 1, 2]


def test_an_epoch_is_freed_before_the_next_is_planned():
    size, held = 10**6, []

    def make(number):
        held.append(tracemalloc.get_traced_memory()[0])
        return np.arange(size) + 2**40

    tracemalloc.start()
    order = cr.order_from(make, name="measured")
    order.take([0], epoch=1)
    tracemalloc.stop()
    assert held[1] - held[0] < size  # an epoch takes 8 bytes a sample


def shuffled_at_random(number):
    return np.random.default_rng().permutation(20)


def test_a_pickled_sampler_knows_what_a_function_made_of_every_epoch():
    sampler = cr.Sampler(cr.order_from(shuffled_at_random, name="impure"))
    sampler.set_epoch(2)
    next(iter(sampler))
    with pytest.raises(ValueError, match="another result than before"):
        list(pickle.loads(pickle.dumps(sampler)))
