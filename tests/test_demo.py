import importlib
import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest
import torch

DEMO = Path(__file__).parents[1] / "examples" / "demo"


def test_a_killed_job_resumes_exactly_and_leaves_no_process(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, DEMO / "kill_and_resume.py", "--samples=3000"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("each exactly once") == 2
    assert "of those of one uninterrupted rank" in result.stdout
    commands = [" ".join(each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"])]
    assert not [command for command in commands if str(tmp_path) in command]


def test_the_manual_teaches_the_loop_that_the_demo_proves():
    page = (DEMO.parents[1] / "docs" / "steps.md").read_text()
    [loop] = re.findall(r"^for _ in sampler.epochs.*?zero_grad\(\)\n", page, re.M | re.S)
    assert textwrap.indent(loop, "    ") in (DEMO / "train.py").read_text()


def test_the_readme_opens_with_the_quick_starts_loop():
    readme, start = (DEMO.parents[1] / page for page in ("README.md", "docs/index.md"))
    assert readme.read_text().split("```")[1] == start.read_text().split("```")[1]


@pytest.fixture
def demo(monkeypatch):
    monkeypatch.syspath_prepend(DEMO)
    return importlib.import_module("kill_and_resume")


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("lost", "1 samples never came"),
        ("repeated", "1 samples came too often"),
        ("scored twice", "1 samples came too often"),
        ("afresh", "the second run started afresh"),
        ("grew late", "a weight is .* from the uninterrupted run's"),
        ("other augmentation", "a weight is .* from the uninterrupted run's"),
        ("diverged", "a weight is nan from the uninterrupted run's"),
    ],
)
def test_each_check_fails_on_the_record_of_a_faulty_job(
    demo, fault, complaint, tmp_path, monkeypatch
):
    texts, order, held_out = demo.read_data(150)
    samples, scored = order.to_numpy().tolist(), held_out.to_numpy().tolist()
    first = [{"step": 1, "indices": samples[:32]}, {"step": 2, "indices": samples[32:64]}]
    rest = {"lost": samples[33:], "repeated": samples[31:], "afresh": samples}.get(fault)
    resumed_at = 1 if fault == "afresh" else 2
    second = [{"step": resumed_at, "indices": rest or samples[32:]}]
    grows_at, seed = resumed_at - 1 + (fault == "grew late"), int(fault == "other augmentation")
    weights = demo.uninterrupted(texts, order, grows_at, seed)
    if fault == "diverged":
        weights["out.bias"][0] = torch.nan
    if fault == "scored twice":
        scored.append(scored[0])
    torch.save({"model": weights}, tmp_path / "checkpoint.pt")
    (tmp_path / "scores.json").write_text(json.dumps([[index, 1.0] for index in scored]))
    monkeypatch.setattr(demo, "kill_and_resume", lambda *_: (first, second))
    with pytest.raises(SystemExit, match=f"^FAILED\n{complaint}.*$"):  # and nothing else
        demo.main(tmp_path, 150)
