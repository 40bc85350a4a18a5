"""What the tests of all frameworks share: runs to ask of a job, and what to expect of them.

A job is a script in `jobs/` that trains with one framework. Imports take longer than training, so
it is launched once for all of a module's runs.
"""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pytest

import croupier as cr
from tests import launch

SIZE, EPOCHS = 41, 2
LENGTHS = [3 + index * 7 % 13 for index in range(SIZE)]
_ORDER = cr.indices(SIZE).shuffle(seed=0)
PLANS = {
    "fixed": _ORDER,
    "budget": cr.batch_by_length(_ORDER, LENGTHS, 42),
    "packs": cr.pack(_ORDER, LENGTHS, 36),
    "reseeded": cr.indices(SIZE).shuffle(seed=1),
    "growing": cr.batches_from(lambda epoch: [[i] for i in range(8 + 4 * epoch)], name="growing"),
    "late": cr.batches_from(lambda epoch: [[i] for i in range(8 + epoch // 2 * 4)], name="late"),
    "steps": _ORDER.batch(12),
    "small steps": _ORDER.batch(6),
    "ramp": _ORDER.batch(6).then(_ORDER.batch(12), at=3),
    "ramp down": _ORDER.batch(12).then(_ORDER.batch(6), at=2),
    "late ramp": _ORDER.batch(6).then(_ORDER.batch(12), at=(2, 3)),
    "cycled ramp": _ORDER.batch(6).cycle(4).then(_ORDER.batch(12).cycle(4), at=3),
    "skip": _ORDER.batch(12).skip(2, at=2),
    "sixteen": cr.indices(16),
    "three": cr.pack(cr.indices(3), [1, 1, 1], 1, window=1),
}
QUIET = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "JAX_PLATFORMS": "cpu",
}


@dataclass
class Run:
    """One call of a framework's training loop, with new objects."""

    plan: str = "fixed"
    ranks: int = 2
    stop: int | None = None  # it crashes when it receives a batch after this many
    resume: tuple[str, int] | None = None  # a run, and how many batches it had when it saved
    batch_size: int = 4
    workers: int = 0
    options: dict = field(default_factory=dict)  # for the job

    def sampler(self, **seat):
        plan = PLANS[self.plan]
        batch_size = None if plan._plan.facts.is_batched else self.batch_size
        return cr.Sampler(plan, batch_size=batch_size, **seat)


def the_proof():
    """The runs that `check_the_proof` needs. Each is stopped a step after the save it resumes."""
    runs = {"example": Run(options={"example": True})}
    for plan in ("fixed", "budget"):
        stopped = (f"{plan} stopped", 2)
        runs |= {
            plan: Run(plan, workers=2),
            f"{plan} stopped": Run(plan, workers=2, stop=3),
            f"{plan} on 2": Run(plan, workers=2, resume=stopped),
            f"{plan} on 1": Run(plan, 1, workers=2, resume=stopped),
            f"{plan} on 1 then 2": Run(plan, workers=2, resume=(f"{plan} on 1", 4)),
        }
    return runs


class Outcomes:
    """What each run of a job received, loaded, noted and raised."""

    def __init__(self, folder, runs):
        self._folder, self.runs = folder, runs

    def report(self, name, rank=0):
        return json.loads((self._folder / name / f"rank{rank}.json").read_text())

    def steps(self, name):
        """For each step of a run that did not fail, each rank's batch."""
        reports = [self.report(name, rank) for rank in range(self.runs[name].ranks)]
        for report in reports:
            assert not report["error"], report["traceback"]
        return [list(step) for step in zip(*(each["batches"] for each in reports), strict=True)]

    def history(self, name):
        """The steps that led to the run's model, those before the checkpoint included."""
        if not (resume := self.runs[name].resume):
            return self.steps(name)
        source, count = resume
        inherited = len(self.history(source)) - len(self.steps(source))
        return self.history(source)[: inherited + count] + self.steps(name)

    def error(self, name):
        """The error of a run, which every rank must have raised."""
        reports = [self.report(name, rank) for rank in range(self.runs[name].ranks)]
        assert all(report["error"] for report in reports)
        return reports[0]["error"]

    def check_exact(self, name):
        """Both epochs hold each sample once, and the run loaded only what it trained on."""
        samples = _flat(self.history(name))
        assert len(samples) == EPOCHS * SIZE
        for start in range(0, len(samples), SIZE):
            assert sorted(samples[start : start + SIZE]) == list(range(SIZE))
        assert samples[:SIZE] != samples[SIZE:]
        loaded = map(int, (self._folder / name / "loaded").read_text().split())
        assert Counter(loaded) == Counter(_flat(self.steps(name)))
        assert not self.report(name)["warnings"]

    def check_unbroken(self, name):
        """The history is, batch for batch, what the sampler yields with no framework."""
        run = self.runs[name]
        samplers = [run.sampler(rank=rank, world_size=run.ranks) for rank in range(run.ranks)]
        passes = (zip(*samplers, strict=True) for _ in range(EPOCHS))
        assert self.history(name) == [list(step) for steps in passes for step in steps]
        self.check_exact(name)


def outcomes_of(job, runs):
    """A fixture that plays the runs."""

    @pytest.fixture(scope="module")
    def outcomes(tmp_path_factory):
        folder, script = tmp_path_factory.mktemp(job), Path(__file__).parent / "jobs" / f"{job}.py"
        asked = json.dumps({name: asdict(run) for name, run in runs.items()})
        launch.run(1, script, asked, cwd=folder, env=QUIET, timeout=900)
        return Outcomes(folder, runs)

    return outcomes


class Proof:
    """The tests that every torch framework passes, on the runs of `the_proof`."""

    @pytest.mark.parametrize("plan", ["fixed", "budget"])
    def test_an_uninterrupted_run_gets_the_samplers_steps(self, outcomes, plan):
        outcomes.check_unbroken(plan)

    @pytest.mark.parametrize("plan", ["fixed", "budget"])
    def test_on_as_many_ranks_a_resumed_run_equals_an_uninterrupted_one(self, outcomes, plan):
        assert outcomes.steps(f"{plan} stopped") == outcomes.steps(plan)[:3]
        assert outcomes.steps(f"{plan} on 2") == outcomes.steps(plan)[2:]
        outcomes.check_exact(f"{plan} on 2")

    @pytest.mark.parametrize("plan", ["fixed", "budget"])
    @pytest.mark.parametrize("ranks", ["1", "1 then 2"])
    def test_on_another_number_every_sample_comes_once_an_epoch(self, outcomes, plan, ranks):
        outcomes.check_exact(f"{plan} on {ranks}")

    def test_the_example_resumes_to_the_same_weights(self, outcomes):
        report = outcomes.report("example")
        assert not report["error"], report["traceback"]
        whole, stopped, resumed = report["notes"]["weights"]
        assert stopped == whole[:7]
        assert resumed == whole[5:]
        assert len(set(whole)) == len(whole) > 20
        assert not any(report["notes"].get("models left", []))


def _flat(steps):
    return [sample for step in steps for batch in step for sample in batch]
