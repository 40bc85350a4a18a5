"""A pickled sampler of any release carries on where it stood."""

import pickle

import pytest

from tests.frozen import samplers
from tests.frozen.record import in_format_of, unpickle

PLACE = "epoch", "position"
each_record = pytest.mark.parametrize(
    "record", samplers.read(), ids=lambda record: f"{record['name']} ({record['release']})"
)


def check(steps, record):
    seen = samplers.observe(steps)
    assert in_format_of(record["seen"], seen, steps.sampler.plan) == record["seen"]


@each_record
def test_a_saved_sampler_opens(record):
    check(unpickle(record), record)


@each_record
def test_it_can_be_saved_again(record):
    """One in mid-pass then goes on from its state, where the record begins its pass again."""
    again = pickle.loads(pickle.dumps(unpickle(record)))
    resumed = samplers.samplers()[record["name"]]
    resumed.load_state_dict(record["seen"][1])
    assert [again.state_dict()[key] for key in PLACE] == [record["seen"][1][key] for key in PLACE]
    assert list(again) in (list(resumed), record["seen"][5][0])


@each_record
def test_a_sampler_made_today_does_the_same(record):
    made = samplers.samplers()[record["name"]]  # whose pickle began its pass again, before 0.3
    check(made if record["release"] < "0.3" else pickle.loads(pickle.dumps(made)), record)
