"""Worked examples of changes, and the joins and states that are refused."""

import pickle
import tracemalloc
from itertools import islice

import numpy as np
import pytest

import croupier as cr
from croupier import tokens
from tests.plans import PUBLIC, flat, job

I = cr.indices  # noqa: E741
a, b = cr.parts([100, 100])
RAMP = I(10).batch(2).then(I(10).batch(4), at=2)
WIDE = cr.batch_by_length(I(8), [1, 4] * 4, 8)


def mix(sources, weights, size=6):
    return cr.mix(sources, weights, size=size)


def packs(weights):
    return cr.pack(mix([a, b], weights, 4), [7, 4, 6, 3] + [5] * 196, 10)


def tasks(weights):
    return cr.mix_batches([I(6).batch(2), I(6, start=10).batch(3)], weights, num_batches=4)


def state_at(plan, position, epoch=0):
    sampler = cr.Sampler(plan)
    sampler.set_epoch(epoch)
    sampler.seek(position)
    return sampler.state_dict()


RETURNING = mix([a, b], [1, 0]).then(mix([b], [1]), at=2).then(mix([b, a], [0, 1]), at=(1, 1))
CASES = {
    "a ramp": (RAMP, [[0, 1], [2, 3], [4, 5, 6, 7], [8, 9]], [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]),
    "a smaller budget": (
        WIDE.then(cr.batch_by_length(I(8), [1, 4] * 4, 4), at=1),
        [[1, 3], [5], [0, 2, 4, 6], [7]],
    ),
    "other samples, twice": (
        I(6).then(cr.subset([7, 6, 5, 3, 1]), at=2).then(I(7), at=4),
        [0, 1, 7, 6, 2, 3, 4, 5],
        [0, 1, 2, 3, 4, 5, 6],
    ),
    "copies": (I(3).repeat_each(2).then(I(4).repeat_each(2), at=3), [0, 0, 1, 1, 2, 2, 3, 3]),
    "at an epoch's end": (I(3).then(I(5), at=3), [0, 1, 2], [0, 1, 2, 3, 4]),
    "a source that comes back": (
        RETURNING,
        [0, 1, 100, 101, 102, 103],
        [104, 2, 3, 4, 5, 6],
        [7, 8, 9, 10, 11, 12],
    ),
    "new weights": (
        mix([a, b], [1, 1], 8).then(mix([a, b], [1, 3], 8), at=3),
        [0, 100, 101, 102, 103, 104, 1, 105],
        [106, 107, 108, 2, 109, 110, 111, 3],
    ),
    "a shorter mix": (mix([a], [1]).then(mix([b], [1], 3), at=4), [0, 1, 2, 3], [100, 101, 102]),
    "draws that packing passed over": (
        packs([1, 0]).then(packs([0, 1]), at=1).then(packs([1, 0]), at=(1, 0)),
        [[2, 1], [100, 101]],
        [[0, 3], [4, 5]],
    ),
    "two skips": (I(6).skip(2, at=1).skip(1, at=2), [0, 3, 5]),
    "a skip under cycle": (I(5).cycle(3).skip(4, at=2), [0, 1, 1], [2, 3, 4], [0, 1, 2]),
    "more data under cycle": (
        I(4).cycle(3).then(I(6).cycle(3), at=(1, 2)),
        *([0, 1, 2], [3, 0, 1], [2, 3, 4], [5, 0, 1]),
    ),
    "tasks reweighted": (
        tasks([1, 0]).then(tasks([0, 1]), at=1).then(tasks([1, 0]), at=(1, 1)),
        [[0, 1], [10, 11, 12], [13, 14, 15], [10, 11, 12]],
        [[13, 14, 15], [2, 3], [4, 5], [0, 1]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_worked_examples(name):
    plan, *epochs = CASES[name]
    assert [plan.tolist(epoch) for epoch in range(len(epochs))] == epochs
    assert eval(repr(plan), dict(PUBLIC)) == plan if "<" not in repr(plan) else "then" in repr(plan)


def test_a_plan_that_equals_the_one_in_force_changes_no_item():
    assert WIDE.tolist() == [[1, 3], [5, 7], [0, 2, 4, 6]]
    assert all(WIDE.then(WIDE, at=k).tolist() == WIDE.tolist() for k in range(4))


def test_every_way_to_give_a_place_makes_the_same_plan():
    places = [3, np.int64(3), (0, 3), [1, 0], state_at(I(3), 3), state_at(I(3), 0, epoch=1)]
    assert len({I(3).then(I(5), at=at) for at in places}) == 1


def test_the_end_of_an_epoch_leads_past_one_that_a_skip_has_emptied():
    emptied = I(6).skip(6, at=6)
    plan = emptied.then(I(3), at=6)
    assert [plan.tolist(epoch) for epoch in (1, 2)] == [[], [0, 1, 2]]
    assert plan == emptied.then(I(3), at=(2, 0)) == pickle.loads(pickle.dumps(plan))
    assert emptied.skip(1, at=6).tolist(2) == [1, 2, 3, 4, 5]


def test_a_long_lazy_source_may_be_replaced():
    for source in [cr.weighted([1, 2, 3], size=10**12), I(10**12)[1000:].shuffle()]:
        assert mix([source], [1]).then(mix([b], [1]), at=4).tolist()[4:] == [100, 101]


def test_a_finished_epochs_passes_count_a_skip_at_its_end():
    sampler = cr.Sampler(mix([a], [1]).skip(2, at=4))
    assert (list(sampler), sampler.passes()) == ([0, 1, 2, 3], {a: 0.06})


def test_passes_count_sources_that_have_gone_and_are_yet_to_come():
    sampler = cr.Sampler(RETURNING)
    sampler.load_state_dict(state_at(RETURNING, 3, epoch=1))
    assert sampler.passes() == {a: 0.04, b: 0.05}
    assert cr.Sampler(mix([a], [1]).then(mix([b], [1]), at=4)).passes() == {a: 0, b: 0}
    assert cr.Sampler(RAMP).passes() == {}


def test_thousands_of_sources_are_replaced_with_one_look_at_each(monkeypatch):
    looks, samples = [], type(a._plan).samples
    monkeypatch.setattr(type(a._plan), "samples", lambda own: looks.append(own) or samples(own))
    parts = cr.parts([2] * 2000)
    assert len(cr.mix(parts[:1000]).then(cr.mix(parts[1000:]), at=5)) == len(looks) == 2000


def test_a_state_knows_only_the_changes_before_it():
    assert state_at(RAMP, 2) == state_at(I(10).batch(2), 2)
    state = state_at(RAMP, 3)
    cr.Sampler(RAMP.skip(1, at=3)).load_state_dict(state)
    for other, cause in [
        (I(10).batch(2), r"plan.then\(new, at=state\)"),
        (I(10).batch(2).then(I(10).batch(4), at=1), r"then at position 2 .* no change there"),
        (I(10).batch(2).then(I(10).batch(3), at=2), r"then at position 2 of epoch 0"),
        (RAMP.skip(1, at=2).skip(0, at=2), r"saved without the skip of 1 at position 2"),
    ]:
        with pytest.raises(cr.StateError, match=cause):
            cr.Sampler(other).load_state_dict(state)


def test_repeats_come_from_the_last_then_on():
    plan = I(8).batch(4).then(I(8).batch(2), at=1)
    assert list(job(plan, 2, remainder="pad")[1]) == [[4, 5], [4, 5]]
    ended = mix([a], [1]).then(mix([a], [2]), at=2).then(mix([b], [1], 3), at=3)
    assert [list(each) for each in job(ended, 2)] == [[0, 2], [1, 2]]


def test_a_restart_does_not_begin_a_ramp_again():
    order = I(48).shuffle()
    plan = order.batch(2).then(order.batch(4), at=2).then(order.batch(8), at=5)
    before, after = cr.Sampler(plan, split=cr.Split()), cr.Sampler(plan, split=cr.Split())
    steps = list(islice(before, 3))
    after.load_state_dict(before.state_dict())
    steps += after
    assert (len(steps), flat(steps)) == (9, order.to_numpy().tolist())


def test_skipped_steps_stay_skipped_after_a_restart():
    plain = I(40).shuffle().batch(4)
    sampler = cr.Sampler(plain.skip(2, at=3).skip(1, at=5))
    sampler.load_state_dict(state_at(plain, 2))
    assert list(sampler) == plain.take([2, 5, 6, 8, 9])


CLASSES = [cr.class_batches([0, 1] * 4, classes=2, per_class=size) for size in (1, 2)]
REFUSED = {
    "only 2 more items": lambda: I(6).skip(3, at=4),
    "joins only another": lambda: a.then(mix([a, b], [1, 1]), at=2),
    "weight 0": lambda: mix([a], [1]).then(mix([a.shuffle()], [1]), at=2),
    r"ends in cycle\(3\)": lambda: I(5).cycle(3).then(I(5).cycle(4), at=1),
    "ends in no cycle": lambda: I(5).then(I(5).cycle(5), at=1),
    "epoch 0 has only 5": lambda: I(5).then(I(6), at=6),
    "batch both": lambda: I(5).then(I(5).batch(1), at=1),
    "twice": lambda: mix([a], [1]).then(mix([b, a, b], [1, 1, 1]), at=1),
    "vary by epoch": lambda: I(5).then(cr.weighted([1] * 5), at=0),
    "put cycle last": lambda: I(5).cycle(7).batch(2).then(I(6).cycle(7).batch(2), at=1),
    "batches no order": lambda: CLASSES[0].then(CLASSES[1], at=1),
    "mix_batches": lambda: tasks([1, 1]).then(mix([a], [1]).batch(2), at=1),
    "one by one": lambda: I(10).batch(2).then(RAMP, at=0),
    r"2\*\*31": lambda: I(10**12).then(I(10**12 + 1), at=5),
    "shares samples": lambda: mix([a, b], [1, 1]).then(
        mix([a, cr.subset([300, 199])], [1, 1]), at=1
    ),
    "6 in the state, 5 here": lambda: I(5).skip(1, at=state_at(I(6), 2)),
    "a position, .* or a state": lambda: I(5).skip(1, at=(0, 1, 2)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_other_joins_are_refused_at_once(cause):
    with pytest.raises(ValueError, match=cause):
        REFUSED[cause]()


def test_a_changed_plan_is_no_input_to_others():
    changed = I(5).skip(1, at=1)
    for use in [
        lambda: cr.mix([changed]),
        lambda: cr.mix_batches([RAMP]),
        lambda: changed.batch(2),
    ]:
        with pytest.raises((TypeError, AttributeError), match="before then or skip"):
            use()


def test_one_token_stream_may_replace_another_but_not_its_own_shuffle():
    corpora = [tokens.Corpus(np.arange(size)) for size in (40, 60)]
    first, second = tokens.Sequences(corpora, 4).parts
    assert mix([first], [1], 3).then(mix([second], [1], 3), at=1).tolist() == [0, 10, 11]
    with pytest.raises(ValueError, match="shares samples"):
        mix([first], [1]).then(mix([first.shuffle()], [1]), at=1)


def test_lazy_plans_stay_lazy():
    sources = [part.shuffle() for part in cr.parts([10**14] * 3)]
    old, new = (mix(sources, weights, 10**15) for weights in ([1, 0, 1], [0, 1, 1]))
    tracemalloc.start()
    plan = old.batch(8).then(old.batch(16), at=10**13).then(new.batch(4), at=(7, 10**13))
    far = I(5).cycle(3).skip(10**17 + 1, at=(10**9, 1)).tolist(10**9)
    first = plan.take([10**13, 10**13 + 1], epoch=7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [each for each in flat(first) if 10**14 <= each < 2 * 10**14] == sources[1].take(
        range(4)
    ).tolist()
    assert (far, peak < 1e6) == ([0, 2, 3], True)


def test_thousands_of_changes_need_no_recursion_and_favour_no_source():
    mixes = [mix([a, b], weights, 10**9) for weights in ([1, 2], [2, 9])]
    plan = mixes[0]
    for change in range(1, 3000):
        plan = plan.then(mixes[change % 2], at=change)
    twin = pickle.loads(pickle.dumps(plan))
    assert (twin, repr(twin).count(".then(")) == (plan, 2999)
    items = twin.take(range(3000))
    assert items[items < 100].tolist() == [draw % 100 for draw in range((items < 100).sum())]
    assert abs((items < 100).sum() - 1500 * (1 / 3 + 2 / 11)) < 75  # 3 deviations of chance


def test_changes_between_epochs_leave_no_planned_epoch_behind(monkeypatch):
    monkeypatch.setattr("croupier.changes.stage._MOST_SAMPLES", 0)
    lengths, order = np.arange(40_000) % 50 + 1, I(40_000).shuffle()
    sampler, held = cr.Sampler(cr.pack(order, lengths, 200)), []
    tracemalloc.start()
    for epoch in sampler.epochs(30):
        next(iter(sampler))
        sampler.replan(sampler.plan.then(cr.pack(order, lengths, 201 + epoch), at=(epoch + 1, 0)))
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] < 1.5 * held[4]


def test_many_changes_of_a_held_plan_hold_only_a_few_epochs(monkeypatch):
    monkeypatch.setattr("croupier.changes.stage._MOST_SAMPLES", 0)
    lengths = np.arange(40_000) % 50 + 1
    sources = [part.shuffle() for part in cr.parts([20_000] * 2)]

    def held(changes):
        tracemalloc.start()
        plan = cr.pack(mix(sources, [1, 1], 40_000), lengths, 200)
        for change in range(1, changes):
            plan = plan.then(
                cr.pack(mix(sources, [1, 1 + change], 40_000), lengths, 200), at=change
            )
        found = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return found

    assert held(40) < 1.5 * held(5)
