"""The image job: from an S3 server to the weights, through a replan, a kill and other ranks."""

import re
from pathlib import Path

from tests import launch

JOB = Path(__file__).parents[1] / "examples" / "images"


def test_it_ends_at_the_uninterrupted_weights_and_its_checkpoint_names_the_files():
    output = launch.run(1, JOB / "kill_and_resume.py")
    assert "The weights differ by at most" in output
    assert "1 rank, uninterrupted, read 32 blocks 1×\n" in output
    for run in ("killed at step 16", "resumed"):
        once, twice = re.search(rf"{run}, read (\d+) blocks 1×, (\d+) blocks 2×\n", output).groups()
        assert int(once) > int(twice)
    assert len(re.findall(r"s3://images/photos/\d+\.tar +\d+", output)) == 12
    assert len(re.findall(r"s3://images/scans/\d+\.parquet +\d+", output)) == 12


def test_its_croupier_part_is_short():
    body = (JOB / "train.py").read_text().partition("def train")[2]
    assert len(re.findall(r"(?m)^.*\b(cr\.|shards\.|data\.|sampler|loader).*$", body)) <= 12
