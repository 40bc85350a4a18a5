import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED = Path(__file__).parents[2] / "shared"

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("glance", settings.get_profile("quick"), max_examples=12)
settings.register_profile("long", settings.get_profile("quick"), max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all the frameworks' objects


@pytest.fixture(autouse=True)
def _no_inherited_rank(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.delenv("WORLD_SIZE", raising=False)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def table(shared):
    """Reads one of the real metadata tables by name."""
    import pandas as pd

    return lambda name: pd.read_csv(shared / "data" / f"{name}.csv.gz")


@pytest.fixture(scope="session")
def _s3_server():
    from tests.s3 import running

    with running() as client:
        yield client


@pytest.fixture
def s3(_s3_server):
    """A real S3 server on loopback, with no fault switched on."""
    _s3_server.set()
    return _s3_server
