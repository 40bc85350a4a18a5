"""A pickled sampler of any release carries on where it stood."""

import pickle

import pytest

from tests.frozen import samplers
from tests.frozen.record import unpickle

each_record = pytest.mark.parametrize(
    "record", samplers.read(), ids=lambda record: f"{record['name']} ({record['release']})"
)


@each_record
def test_a_saved_sampler_opens(record):
    assert samplers.observe(unpickle(record)) == record["seen"]


@each_record
def test_it_can_be_saved_again(record):
    assert samplers.observe(pickle.loads(pickle.dumps(unpickle(record)))) == record["seen"]


@each_record
def test_a_sampler_made_today_does_the_same(record):
    assert samplers.observe(samplers.samplers()[record["name"]]) == record["seen"]
