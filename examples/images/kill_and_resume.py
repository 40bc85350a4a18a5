"""Runs train.py from an S3 server on loopback, replans it, kills it on 2 ranks and resumes it on 3.

The second run is told of the replan by the checkpoint alone. It must end at the weights of one
rank that was never interrupted. It needs moto[server], s3fs and pillow.
"""

import io
import logging
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import s3fs
import torch
import torch._dynamo  # an optimizer needs it, and this way it is imported once for all ranks
import torch.distributed as dist
from PIL import Image
from train import train

from croupier import shards

URL, FILES, ROWS = "s3://images", 16, 40  # the files of each source, and the rows of each file
KILLED_AT, NEW_WEIGHTS = 16, {"photos": 3, "scans": 2}
fork = multiprocessing.get_context("fork")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def serve(port, is_up):
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    ThreadedMotoServer("127.0.0.1", port, verbose=False).start()
    is_up.set()
    signal.pause()


def upload():
    """Noisy red, green and blue pictures, stored by class."""
    store, random = s3fs.S3FileSystem(), np.random.default_rng(0)
    store.mkdir(URL)

    def picture(label):
        pixels = random.integers(0, 160, (16, 16, 3)) + 90 * (np.arange(3) == label)
        Image.fromarray(pixels.astype(np.uint8)).save(jpg := io.BytesIO(), "JPEG")
        return jpg.getvalue()

    for number in range(FILES):
        label = number * 3 // FILES
        with store.open(f"{URL}/scans/{number:02}.parquet", "wb") as file:
            pq.write_table(
                pa.Table.from_pylist([{"jpg": picture(label), "cls": label} for _ in range(ROWS)]),
                file,
            )
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
            for row in range(ROWS):
                for suffix, content in {"jpg": picture(label), "cls": b"%d" % label}.items():
                    member = tarfile.TarInfo(f"{number:02}-{row}.{suffix}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
        store.pipe_file(f"{URL}/photos/{number:02}.tar", archive.getvalue())


def die(step):
    if step == KILLED_AT:
        dist.barrier()
        os.killpg(0, signal.SIGKILL)  # the rank and its workers


def run(ranks, folder, expected=0, **options):
    """Starts the ranks as torchrun would. Returns how often each block was read."""
    port, log = free_port(), Path(tempfile.mkstemp(dir=folder)[1])

    def rank(number):
        os.setsid()
        os.environ.update(MASTER_PORT=str(port), RANK=str(number), WORLD_SIZE=str(ranks))
        kind = type(shards.read(f"{URL}/photos/00.tar"))
        load, file = kind.load, log.open("a", buffering=1)
        kind.load = lambda data, block: file.write(f"{block}\n") and load(data, block)
        train(URL, folder, **options)

    jobs = [fork.Process(target=rank, args=[number]) for number in range(ranks)]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join()
    if {job.exitcode for job in jobs} != {expected}:
        sys.exit(f"FAILED: the ranks ended with {[job.exitcode for job in jobs]}")
    return Counter(log.read_text().split())


def summary(reads):
    times = sorted(Counter(reads.values()).items())
    return ", ".join(f"{blocks} blocks {count}×" for count, blocks in times)


def main(folder, alone):
    first = run(2, folder, -signal.SIGKILL, workers=2, new_weights=NEW_WEIGHTS, after_step=die)
    second = run(3, folder, workers=1)
    whole = run(1, alone, workers=0, new_weights=NEW_WEIGHTS)
    ours, theirs = (torch.load(each / "checkpoint.pt")["model"] for each in (folder, alone))
    gap = max((ours[name] - theirs[name]).abs().max() for name in ours)
    if not gap < 1e-4:
        sys.exit(f"FAILED: a weight is {gap:.1e} from the uninterrupted run's")
    print(f"2 ranks, killed at step {KILLED_AT}, read {summary(first)}")
    print(f"3 ranks, resumed, read {summary(second)}")
    print(f"1 rank, uninterrupted, read {summary(whole)}")
    print(f"The weights differ by at most {gap:.0e}\n", flush=True)
    show = ["show", "--state", folder / "checkpoint.pt", "--step", "3", "--ranks", "2"]
    subprocess.run([sys.executable, "-m", "croupier", *show], check=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    server = fork.Process(
        target=serve, args=(port := free_port(), is_up := fork.Event()), daemon=True
    )
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_EC2_METADATA_DISABLED="true",
        no_proxy="127.0.0.1",
        MASTER_ADDR="127.0.0.1",
        GLOO_SOCKET_IFNAME=socket.if_nameindex()[0][1],
    )
    server.start()
    if not is_up.wait(120):
        sys.exit("FAILED: the S3 server did not start")
    (uploader := fork.Process(target=upload)).start()  # or the ranks would inherit its client
    uploader.join()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as alone:
        main(Path(folder), Path(alone))
