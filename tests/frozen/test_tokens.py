"""A corpus and a seed give the same stream for ever, and what users stored keeps opening."""

import inspect

import pytest

import croupier as cr
from croupier import tokens
from tests.frozen.record import in_format_of
from tests.frozen.record import observe as observe_plan
from tests.frozen.record_tokens import among_the_files, build, observe, plan_of, read, unpickle

RECORDS = read()
each_record = pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["call"])


@pytest.fixture(autouse=True)
def _files():
    with among_the_files():
        yield


def check(recorded, seen):
    assert in_format_of(recorded, seen) == recorded


@each_record
def test_streams_and_fingerprints_are_as_recorded(record):
    check(record["seen"], observe(build(record["call"])))


@each_record
def test_a_saved_dataset_opens_with_its_corpora(record):
    check(record["seen"], observe(unpickle(record["pickles"]["data"])))


@each_record
def test_a_saved_plan_opens(record):
    check(record["seen"]["plan"], observe_plan(unpickle(record["pickles"]["plan"])))


@each_record
def test_a_saved_state_resumes(record):
    sampler = cr.Sampler(plan_of(build(record["call"])), rank=1, world_size=2)
    sampler.load_state_dict(record["seen"]["plan"]["state"])
    assert next(iter(sampler)) == record["seen"]["plan"]["next"]


@pytest.mark.parametrize("function", [tokens.Sequences, tokens.read])
def test_every_option_has_a_record(function):
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and name not in ("index", "storage_options"):
            assert any(f"{name}=" in record["call"] for record in RECORDS), name
