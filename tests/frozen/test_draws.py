"""A loader's seed gives the same draws for ever."""

import pytest

pytest.importorskip("torch")  # wheels are tested without it

from tests.frozen.draws import observe, read


@pytest.mark.parametrize("record", read(), ids=lambda record: record["call"])
def test_seeds_are_as_recorded(record):
    assert observe(record["call"]) == record["seen"]
