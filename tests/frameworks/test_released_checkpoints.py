"""What each host saved under an earlier release resumes with exactly the remaining samples."""

import json

import pytest

from tests.frozen.checkpoints import hosts

RECORDS = sorted(path.parent for path in hosts.HERE.glob("*/*/remaining.json"))


def each(records):
    return pytest.mark.parametrize(
        "record", records, ids=lambda path: f"{path.name} ({path.parent.name})"
    )


def check_resume(record, **options):
    resumed = hosts.run(record.name, record / hosts.SAVED, **options)
    assert resumed.batches == json.loads((record / "remaining.json").read_text())


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # for mmengine's


def test_every_job_has_a_record():
    assert {record.name for record in RECORDS} == set(hosts.JOBS)


@each(RECORDS)
@pytest.mark.filterwarnings("ignore:Environment variable TORCH_FORCE")
def test_it_resumes(record):
    check_resume(record)


@each([record for record in RECORDS if record.name.startswith("trainer")])
def test_a_trainer_may_rebuild_its_callbacks_from_it(record):
    check_resume(record, restore_callback_states_from_checkpoint=True)
