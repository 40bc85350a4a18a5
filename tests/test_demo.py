import importlib
import subprocess
import sys
from pathlib import Path

import psutil

DEMO = Path(__file__).parents[1] / "examples" / "demo"


def test_a_killed_job_resumes_exactly_and_leaves_no_process(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, DEMO / "kill_and_resume.py", "--samples=2400", "--budget=512"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr
    assert "on 2,159 samples, each exactly once" in result.stdout
    assert "241 samples on 3 ranks, each exactly once" in result.stdout
    commands = [" ".join(each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"])]
    assert not [command for command in commands if str(tmp_path) in command]


def test_the_check_notices_a_lost_or_repeated_sample(monkeypatch):
    monkeypatch.syspath_prepend(DEMO)
    demo = importlib.import_module("kill_and_resume")
    first = [{"step": 1, "indices": [0]}, {"step": 2, "indices": [1]}]

    def faults(resumed_with):
        return demo.faults(4, demo.kept(first, [{"step": 2, "indices": resumed_with}]), [3])

    assert faults([1, 2]) == []
    assert faults([2]) == ["1 samples were never seen: [1]"]
    assert faults([0, 1, 2]) == ["1 samples came more than once: [0]"]
