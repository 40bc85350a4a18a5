"""Runs a script as a real multi-process job, with gloo on the loopback address."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[1]


def launch(ranks, script, *args, env=None, cwd=None, timeout=240):
    """Sets the variables that torchrun would, without its seconds of start-up.

    Returns the exit status and the output. One failure ends all ranks, and their workers.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    common = {
        **os.environ,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(ranks),
        "LOCAL_WORLD_SIZE": str(ranks),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONPATH": str(ROOT),
        **(env or {}),
    }
    with tempfile.TemporaryFile("a+") as output:
        jobs = [
            subprocess.Popen(
                [sys.executable, str(script), *map(str, args)],
                env={**common, "RANK": str(rank), "LOCAL_RANK": str(rank)},
                cwd=cwd,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            for rank in range(ranks)
        ]
        try:
            status = _wait(jobs, time.monotonic() + timeout)
        finally:
            for job in jobs:
                with suppress(ProcessLookupError):
                    os.killpg(job.pid, signal.SIGKILL)
                job.wait()
        output.seek(0)
        return status, output.read()


def run(ranks, script, *args, **options):
    """`launch`, for a job that must succeed without a warning of ours. Returns its output."""
    status, output = launch(ranks, script, *args, **options)
    assert status == 0, output
    assert "CroupierWarning" not in output, output
    return output


def _wait(jobs, deadline):
    while time.monotonic() < deadline:
        statuses = [job.poll() for job in jobs]
        if any(statuses) or None not in statuses:
            return next((status for status in statuses if status), 0)
        time.sleep(0.05)
    return "timed out"
