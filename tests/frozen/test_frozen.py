"""The same plan and seed give the same order for ever, and what users stored keeps opening."""

import inspect

import pytest

import croupier as cr
from tests.frozen.record import build, in_format_of, observe, plan_makers, read, unpickle

RECORDS = read()
each_record = pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["call"])


@each_record
def test_orders_fingerprints_and_deals_are_as_recorded(record):
    plan = build(record["call"])
    assert in_format_of(record["seen"], observe(plan), plan) == record["seen"]


@each_record
def test_a_saved_plan_opens(record):
    plan = unpickle(record)
    assert in_format_of(record["seen"], observe(plan), plan) == record["seen"]


@each_record
def test_a_saved_state_resumes(record):
    sampler = cr.Sampler(build(record["call"]), rank=1, world_size=2)
    sampler.load_state_dict(record["seen"]["state"])
    assert next(iter(sampler)) == record["seen"]["next"]


@pytest.mark.parametrize("function", [*plan_makers()], ids=lambda each: each.__qualname__)
def test_every_plan_has_a_record_for_each_of_its_options(function):
    calls = [record["call"] for record in RECORDS if f".{function.__name__}(" in record["call"]]
    assert calls
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            assert any(f"{name}=" in call for call in calls), name
