import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import croupier as cr

ORDER = cr.indices(10).shuffle()
GOOD = {**cr.Sampler(ORDER).state_dict(), "epoch": 2, "position": 4}
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("0a") | st.binary(),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from([*GOOD]) | st.integers(), inner)
    ),
    max_leaves=4,
)


def test_the_largest_state_is_flat_and_small():
    sampler = cr.Sampler(cr.indices(2**62))
    sampler.load_state_dict({**sampler.state_dict(), "epoch": 2**62, "position": 2**62})
    state = sampler.state_dict()
    assert {key: type(value) for key, value in state.items()} == {
        "format": int,
        "plan": str,
        "epoch": int,
        "position": int,
    }
    assert len(json.dumps(state)) < 300


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (None, "not a dict"),
        ({}, "its keys"),
        ({"sampler": GOOD}, "its keys"),
        ({**GOOD, "extra": 1}, "its keys"),
        ({"format": 3}, "upgrade croupier"),
        ({**GOOD, "format": 0}, "format must be at least 1"),
        ({**GOOD, "epoch": -1}, "epoch must be at least 0"),
        ({**GOOD, "epoch": "2"}, "epoch must be an int"),
        ({**GOOD, "position": 4.0}, "position must be an int"),
        ({**GOOD, "position": True}, "position must be an int"),
        ({**GOOD, "position": 11}, "only 10 items"),
        ({**GOOD, "plan": "x"}, "not JSON"),
        ({**GOOD, "format": 1}, "not a fingerprint"),
    ],
)
def test_a_damaged_state_is_named(state, message):
    with pytest.raises(cr.StateError, match=message):
        cr.Sampler(ORDER).load_state_dict(state)


@given(anything | st.builds(lambda key, v: {**GOOD, key: v}, st.sampled_from([*GOOD]), anything))
def test_any_state_loads_whole_or_changes_nothing(state):
    sampler = cr.Sampler(ORDER)
    steps = iter(sampler)
    next(steps)
    before = sampler.state_dict()
    try:
        sampler.load_state_dict(state)
    except cr.StateError:
        assert sampler.state_dict() == before
        assert len(list(steps)) == sampler.state_dict()["position"] - 1 == 9
    else:
        assert sampler.state_dict() == state


def test_another_plans_state_is_refused():
    sampler = cr.Sampler(cr.indices(10).shuffle(seed=1))
    with pytest.raises(cr.StateError, match=r"seed is 0 in the state, 1 here.*plan\.then"):
        sampler.load_state_dict(GOOD)
    assert (sampler.epoch, sampler.remaining) == (0, 10)


def test_loading_leaves_the_dict_alone_and_takes_numpy_ints():
    state, sampler = {**GOOD, "position": np.int64(4)}, cr.Sampler(ORDER)
    sampler.load_state_dict(state)
    assert state == GOOD == json.loads(json.dumps(sampler.state_dict()))
