"""NumPy 1.26 on Windows makes arrays of 32 bits from Python's ints. No order may depend on that."""

import sys
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

import croupier as cr
from tests.frozen import record


def is_plain(value):
    if isinstance(value, list | tuple | range):
        return all(map(is_plain, value))
    return isinstance(value, int) and -(2**31) <= value < 2**31


def narrowed(make, values=slice(None)):
    """`make`, which gives 32 bits where its dtype follows from these of its arguments."""

    def narrow(*args, **options):
        made = make(*args, **options)
        is_default = is_plain(args[values]) and "dtype" not in options
        is_default |= any(each is int for each in (*args, options.get("dtype")))
        return made.astype(np.int32) if is_default and made.dtype == np.int64 else made

    return narrow


NARROW = SimpleNamespace(
    **vars(np)
    | {
        name: narrowed(vars(np)[name])
        for name in ("arange", "array", "asarray", "append", "repeat")
    }
    | {name: narrowed(vars(np)[name], slice(1, None)) for name in ("full", "where")}
)


def narrow(monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("croupier.") and vars(module).get("np") is np:
            monkeypatch.setattr(module, "np", NARROW)


def dealt(plan):
    """Far into a long epoch; and a short one whole, with its report."""
    split = cr.Split(np.arange(200) % 7 + 1, micro_batches=2)
    for options in ({}, {"batch_size": 2}, {"split": cr.Split()}, {"split": split}):
        try:
            sampler = cr.Sampler(plan, rank=2, world_size=3, **options)
            yield sampler.step(len(sampler) - 1)
            if len(plan) < 1000:
                yield cr.report(sampler).to_dict(), list(steps := sampler.track(sampler))
                yield [sampler.loss_scales() for _ in islice(steps, 2)]
        except ValueError as error:
            yield str(error)


@pytest.mark.parametrize("call", [each["call"] for each in record.read()])
def test_a_default_integer_of_32_bits_changes_nothing(call, monkeypatch):
    def seen():
        return record.observe(plan := record.build(call)), *dealt(plan)

    wide = seen()
    narrow(monkeypatch)
    assert seen() == wide
