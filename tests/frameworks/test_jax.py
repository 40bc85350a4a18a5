import json
from pathlib import Path

import pytest

from tests import launch
from tests.frameworks.harness import QUIET


def test_the_examples_compile_once_for_each_shape_resume_and_need_no_torch(tmp_path):
    launch.run(1, Path(__file__).parent / "jobs" / "with_jax.py", cwd=tmp_path, env=QUIET)
    whole, resumed, buckets = json.loads((tmp_path / "report.json").read_text())
    assert (whole["steps"], resumed["steps"]) == (3 * 13, 3 * 13 - 18)
    assert resumed["weights"] == whole["weights"] == pytest.approx([1, 2, 3, 4], abs=0.05)
    assert whole["compilations"] == resumed["compilations"] == 1
    assert whole["real_in_last_step"] == resumed["real_in_last_step"] == 100 % 8
    assert not resumed["imported_torch"]
    assert buckets["compilations"] == 4
    assert buckets["widths"] == buckets["edges"]
    assert buckets["weights"] == pytest.approx([1, 2, 3, 4], abs=0.05)
