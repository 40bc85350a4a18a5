"""`croupier plan` on a large Parquet manifest, and a report on a run too long to walk."""

import io
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import croupier as cr
from benchmarks.measure import Row, peak_bytes, seconds, standard_lengths
from croupier.cli.commands import app

ROWS, BUDGET = 10**7, 16_384


def read_and_plan(path):
    lengths = pq.read_table(path, columns=["tokens"])["tokens"].to_numpy()
    plan = cr.batch_by_length(cr.indices(len(lengths)).shuffle(seed=0), lengths, BUDGET)
    for epoch in (0, 1):
        plan.take([0], epoch=epoch)


def command(path):
    arguments = ["plan", path, "--length", "tokens", "--budget", str(BUDGET), "--ranks", "8"]
    with redirect_stdout(io.StringIO()):
        status = app(arguments, standalone_mode=False)
    assert not status


def long_run(draws, sources=100, batch=1000):
    """Three stages, each with its own weights and batch size."""
    orders = [part.shuffle(seed=0) for part in cr.parts([draws // 200] * sources)]
    weights = np.random.default_rng(0).random((3, sources))
    first, second, third = (cr.mix(orders, each, size=draws) for each in weights)
    steps = draws // batch // 10
    plan = first.batch(batch).then(second.batch(2 * batch), at=steps)
    plan = plan.then(third.batch(4 * batch), at=4 * steps)
    report = cr.report(cr.Sampler(plan, split=cr.Split(), rank=0, world_size=8))
    assert sum(each.draws for each in report.sources) == report.samples == draws
    assert len(report.stages) == 3


def rows():
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "manifest.parquet")
        pq.write_table(pa.table({"id": np.arange(ROWS), "tokens": standard_lengths(ROWS)}), path)
        ours, least = seconds(lambda: command(path), lambda: read_and_plan(path), rounds=3)
    work = "`croupier plan` on 10^7 Parquet rows ÷ reading the column and planning two epochs"
    yield Row(work, ours / least, "≤", 3)

    large, small = seconds(lambda: long_run(10**12), lambda: long_run(10**9))
    work = "A report on 10^12 draws from 100 sources in 3 stages"
    yield Row(f"{work} ÷ the same on 10^9", large / small, "≤", 2)
    yield Row(f"{work}: peak memory", peak_bytes(lambda: long_run(10**12)) / 1e6, "<", 50, " MB")
