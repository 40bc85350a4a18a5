import subprocess
import sys

import pytest

import croupier as cr


def test_importing_loads_nothing_that_only_some_jobs_use():
    code = "import sys, croupier; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).split()
    assert "croupier.sampler" in loaded
    assert not {"croupier.reporting", "croupier.tokens", "croupier.changes"} & set(loaded)


def test_every_public_name_is_there_and_no_other():
    assert [getattr(cr, name).__name__ for name in cr.__all__] == cr.__all__
    assert set(cr.__all__) <= set(dir(cr))
    with pytest.raises(AttributeError, match="has no attribute 'reports'"):
        _ = cr.reports
