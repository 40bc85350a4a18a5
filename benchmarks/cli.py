"""`croupier plan` on a large Parquet manifest, against the work that it cannot avoid."""

import io
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import croupier as cr
from benchmarks.measure import Row, seconds, standard_lengths
from croupier.cli.commands import app

ROWS, BUDGET = 10**7, 16_384


def read_and_plan(path):
    read = duckdb.connect().execute("SELECT tokens FROM read_parquet(?)", [path])
    lengths = read.fetchnumpy()["tokens"]
    plan = cr.batch_by_length(cr.indices(len(lengths)).shuffle(seed=0), lengths, BUDGET)
    for epoch in (0, 1):
        plan.take([0], epoch=epoch)


def command(path):
    arguments = ["plan", path, "--length", "tokens", "--budget", str(BUDGET), "--ranks", "8"]
    with redirect_stdout(io.StringIO()):
        status = app(arguments, standalone_mode=False)
    assert not status


def rows():
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "manifest.parquet")
        pq.write_table(pa.table({"id": np.arange(ROWS), "tokens": standard_lengths(ROWS)}), path)
        ours, least = seconds(lambda: command(path), lambda: read_and_plan(path), rounds=3)
    work = "`croupier plan` on 10^7 Parquet rows ÷ reading the column and planning two epochs"
    yield Row(work, ours / least, "≤", 3)
