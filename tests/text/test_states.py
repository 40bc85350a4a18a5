"""A state explains its run."""

import json
import pickle
from functools import partial
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr
from tests.plans import flat

PARTS = cr.parts({"web": 40, "books": 20})
SOURCES = {name: part.shuffle() for name, part in PARTS.items()}


def mixed(web=1, size=4, **sources):
    return cr.mix(SOURCES | sources, {"web": web, "books": 1}, size=240).batch(size)


SCRIPT = mixed().then(mixed(size=8), at=20)


def trained(steps, plan=SCRIPT):
    list(islice(sampler := cr.Sampler(plan), steps))
    return sampler


def resumed(sampler, plan=SCRIPT):
    fresh = cr.Sampler(plan)
    fresh.load_state_dict(json.loads(json.dumps(sampler.state_dict())))
    return fresh


def replanned():
    """With a replan in the past, one just now, and one beyond the script's own change."""
    sampler = trained(3)
    sampler.replan(sampler.plan.then(mixed(0.3), at=sampler.state_dict()).skip(2, at=25))
    list(islice(sampler, 4))
    sampler.replan(sampler.plan.skip(1, at=sampler.state_dict()))
    return sampler


def test_a_state_brings_its_replans_along():
    sampler = replanned()
    again = resumed(resumed(pickle.loads(pickle.dumps(sampler))))
    assert (again.plan, again.state_dict()) == (sampler.plan, sampler.state_dict())
    assert cr.loads(sampler.state_dict()["plan"]) == sampler.plan
    assert list(again) == sampler.plan.tolist()[7:]


def test_the_scripts_later_changes_may_still_be_edited():
    edited = mixed().then(mixed(size=6), at=15)
    assert [each.at[1] for each in resumed(replanned(), edited).plan.changes] == [3, 7, 15, 25]


def test_a_script_may_make_the_replans_itself_and_then_leave_them_out_again():
    sampler = replanned()
    assert resumed(resumed(sampler, sampler.plan)).plan == sampler.plan


def test_a_change_may_be_made_at_a_state_with_replans():
    sampler = replanned()
    plan = SCRIPT.then(mixed(9), at=sampler.state_dict())
    assert resumed(sampler, plan).plan == sampler.plan.then(mixed(9), at=7)


@pytest.mark.parametrize("steps", [1, 30])
def test_a_change_that_a_replan_removed_stays_removed(steps):
    sampler = trained(2)
    sampler.replan(SCRIPT.without(SCRIPT.changes[0]))
    list(islice(sampler, steps))
    assert resumed(resumed(sampler)).plan == cr.loads(sampler.state_dict()["plan"]) == mixed()


def test_a_rollback_undoes_later_replans_but_not_those_from_before_the_start():
    early, sampler = trained(2).state_dict(), replanned()
    sampler.load_state_dict(early)
    assert sampler.plan == SCRIPT
    (fresh := cr.Sampler(SCRIPT)).replan(SCRIPT.skip(1, at=5))
    fresh.load_state_dict(early)
    assert resumed(fresh).plan == SCRIPT.skip(1, at=5)


def test_a_replan_with_a_large_array_needs_it_in_the_scripts_plan():
    lengths, order = np.arange(2000) % 5 + 1, cr.indices(2000)
    for script in (cr.pack(order, lengths, 20), order.batch(4)):
        sampler = trained(2, script)
        sampler.replan(script.then(cr.pack(order, lengths, 10), at=2))
        if "pack" in repr(script):
            assert resumed(sampler, script).plan == sampler.plan
    with pytest.raises(cr.StateError, match=r"pack\): lengths is <2,000 values.*given="):
        resumed(sampler, script)
    whole = cr.loads(sampler.state_dict()["plan"], given=[lengths])
    assert resumed(sampler, whole).plan == sampler.plan


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (mixed(size=5), "batch's size is 4 in the state, 5 here"),
        (mixed(2), r"""mix's weights\["web"\] is 1 in the state, 2 here"""),
        (
            mixed(books=PARTS["books"].shuffle(1)),
            """"books": shuffle's seed is 0 in the state, 1""",
        ),
        (mixed(books=PARTS["books"]), r'"books": shuffle\(...\) in the state, indices\(...\) here'),
        (cr.mix(dict(reversed(SOURCES.items())), [2, 1], size=240).batch(4), r"weights\[0\] is 1"),
        (cr.mix({"web": SOURCES["web"]}).batch(4), r"\['web', 'books'\] in the state, \['web'\] h"),
        (mixed(), "saved after a then at position 20 of epoch 0, but the plan has no change"),
        (mixed().then(mixed(size=9), at=20), "then at position 20.*size is 8 in the state, 9 here"),
        (SCRIPT.skip(1, at=4), "saved without the skip of 1 at position 4"),
    ],
    ids=range(9),
)
def test_a_refusal_says_what_differs(plan, cause):
    with pytest.raises(cr.StateError, match=cause):
        resumed(trained(22), plan)


@given(data=st.data())
def test_a_damaged_state_changes_nothing(data):
    state, sampler = replanned().state_dict(), trained(1)
    before, cut = sampler.state_dict(), data.draw(st.integers(0, len(state["plan"]) - 1))
    junk = data.draw(st.sampled_from(["", "0", "9", "-", '"', "x"]))
    try:
        sampler.load_state_dict(
            state | {"plan": state["plan"][:cut] + junk + state["plan"][cut + 1 :]}
        )
    except cr.StateError:
        assert (sampler.plan, sampler.state_dict()) == (SCRIPT, before)


@pytest.mark.parametrize("pure_until", [0, 1])
def test_a_function_that_is_not_pure_is_refused_at_a_resume(pure_until):
    def plan(seed):
        def make(epoch):
            return np.random.default_rng(seed * (epoch >= pure_until)).permutation(40)

        return cr.order_from(make, name="mine")

    list(sampler := cr.Sampler(plan(1)))
    next(iter(sampler))
    assert list(resumed(sampler, plan(1))) == plan(1).tolist(1)[1:]
    with pytest.raises(cr.StateError, match=r"make\(1\) of 'mine'"):
        resumed(sampler, plan(2))


@pytest.mark.parametrize("above", [lambda order: order.cycle(90), lambda it: cr.mix([it], size=90)])
def test_so_is_a_seeded_generator_beneath_other_epochs(above):
    def plan(generator):
        return above(cr.order_from(lambda epoch: generator(epoch).permutation(10), name="mine"))

    def stateful():
        random = np.random.default_rng(0)
        return plan(lambda _: random)

    pure = plan(np.random.default_rng)
    assert list(resumed(trained(45, pure), pure)) == pure.tolist()[45:]
    with pytest.raises(cr.StateError, match="another result"):
        resumed(trained(45, stateful()), stateful())


def shuffled_by(generator, epoch):
    return generator.permutation(40)


def test_and_a_generator_that_is_pickled_with_the_sampler():
    plan = cr.order_from(partial(shuffled_by, np.random.default_rng(0)), name="mine")
    with pytest.raises(ValueError, match="another result"):
        pickle.loads(pickle.dumps(trained(5, plan)))


def test_a_named_source_that_cannot_carry_on_is_told_so():
    old, new = (cr.mix({"web": cr.weighted(weights)}) for weights in ([1, 2, 3], [1, 2, 0]))
    with pytest.raises(ValueError, match=r"weight 0.*same samples in every epoch"):
        old.then(new, at=1)


def test_a_state_is_checked_against_the_past_of_a_plan_that_shares_the_samplers():
    sampler = trained(5, script := mixed().skip(1, at=1))
    state = sampler.state_dict()
    assert script.skip(1, at=state).skip(1, at=state) == script.skip(1, at=5).skip(1, at=5)
    with pytest.raises(cr.StateError, match="saved without"):
        script.skip(1, at=3).skip(1, at=state)


WEBS = st.sets(st.integers(0, 11), min_size=1).map(
    lambda own: cr.subset(sorted(own | {0})).shuffle()
)


@given(webs=st.lists(WEBS, min_size=2, max_size=4, unique=True), gap=st.integers(1, 12))
def test_a_name_carries_a_source_on(webs, gap):
    """The model deals, of the current order's pass, the first sample that the pass has not had."""

    def mix(web):
        return cr.mix({"web": web, "books": cr.indices(5, start=20)}, [2, 1], size=60)

    plan = mix(webs[0])
    for number, web in enumerate(webs[1:], 1):
        plan = plan.then(mix(web), at=number * gap)
    passes, dealt = 0, set()
    for position, sample in enumerate(plan.tolist()):
        web = webs[min(position // gap, len(webs) - 1)]
        for order in (webs[min(max(position - 1, 0) // gap, len(webs) - 1)], web):
            if dealt >= set(order.tolist()):
                passes, dealt = passes + 1, set()
        if sample < 20:
            assert sample == next(each for each in web.tolist(passes) if each not in dealt)
            dealt.add(sample)
    assert cr.loads(cr.dumps(plan)).tolist(1) == plan.tolist(1)


def test_a_part_of_a_source_that_stays_may_be_added_as_it_may_at_the_start():
    best = PARTS["web"][:10].shuffle()
    anneal = cr.mix([*SOURCES.values(), best], [1, 1, 2], size=240).batch(4)
    assert set(flat(mixed().then(anneal, at=55).tolist()[55:])) >= set(best.tolist())


def test_passes_and_reports_follow_the_name_and_unnamed_sources_are_refused():
    cleaned = PARTS["web"][:30].shuffle()
    sampler = trained(10, mixed().then(mixed(web=1), at=1))
    sampler.replan(
        sampler.plan.then(cr.mix(SOURCES | {"web": cleaned}, [1, 1], size=240).batch(4), at=10)
    )
    seen = {each for each in flat([*sampler.plan.tolist()[:10], next(iter(sampler))]) if each < 30}
    assert sampler.passes() == {"web": len(seen) / 30, "books": pytest.approx(1.1, abs=0.06)}
    sources = [(each.name, each.size, each.draws) for each in cr.report(sampler).sources]
    assert sources == [("web", 30, 120), ("books", 20, 120)]
    with pytest.raises(ValueError, match="give both one name"):
        mixed().then(cr.mix([cleaned, SOURCES["books"]], size=240).batch(4), at=10)
