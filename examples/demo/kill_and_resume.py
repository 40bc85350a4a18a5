"""Kills train.py on 2 ranks in mid-epoch, and resumes it on 3 with a larger batch.

Then it checks that the training loop logged every sample once, and that the weights are those of a
plain loop on one rank that was never interrupted, though the samples are augmented at random.
"""

import argparse
import json
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch
from tqdm import tqdm
from train import FIRST_BATCH_SIZE, Paragraphs, collate, read_data, untrained

import croupier as cr
from croupier.frameworks.torch import Loader

SMALL, LARGE = FIRST_BATCH_SIZE, 64  # the whole job's batch size, before and after the kill
ROUNDING = 1e-4  # how far a weight may be off


@contextmanager
def torchrun(ranks, folder, samples, *options):
    """Starts the job. Leaving the block sends SIGKILL to whatever is left of it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command += [Path(__file__).with_name("train.py"), folder, f"--samples={samples}", *options]
    loopback = socket.if_nameindex()[0][1]
    env = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    with (folder / "output.txt").open("w") as output:
        job = psutil.Popen(command, env=env, stdout=output, stderr=subprocess.STDOUT)
    try:
        yield job
    finally:
        if job.poll() is None:
            for process in [job, *job.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            job.wait()


class Log:
    """The batches that one run's training loop has received so far, on all its ranks."""

    def __init__(self, folder, ranks):
        self.paths = [folder / f"rank-{rank}-of-{ranks}.jsonl" for rank in range(ranks)]
        self.read_up_to = dict.fromkeys(self.paths, 0)
        self.batches = []

    def refresh(self):
        for path in filter(Path.exists, self.paths):
            whole_lines = path.read_text().split("\n")[:-1]
            self.batches += map(json.loads, whole_lines[self.read_up_to[path] :])
            self.read_up_to[path] = len(whole_lines)
        return self.batches


def samples_of(batches):
    return [index for batch in batches for index in batch["indices"]]


def kept(first, second):
    """The first run's steps after its last checkpoint died with it, and are in no model."""
    resumed_at = min((batch["step"] for batch in second), default=math.inf)
    return [batch for batch in first if batch["step"] < resumed_at] + second


def kill_and_resume(folder, samples, total):
    """Returns what each of the two runs logged."""
    first, second = Log(folder, 2), Log(folder, 3)
    with tqdm(total=total, desc="2 ranks", unit=" samples") as bar:
        with torchrun(2, folder, samples, "--micro-batches=2") as job:
            while job.poll() is None and bar.n < 0.4 * total:
                bar.update(len(samples_of(first.refresh())) - bar.n)
                time.sleep(0.02)
        if job.returncode != -signal.SIGKILL:
            sys.exit(f"{(folder / 'output.txt').read_text()}\nThe job ended before the kill.")
        first.refresh()
        bar.set_description("killed; 3 ranks")
        with torchrun(3, folder, samples, "--micro-batches=3", f"--batch-size={LARGE}") as job:
            while job.poll() is None:
                time.sleep(0.2)
                bar.update(len(samples_of(kept(first.batches, second.refresh()))) - bar.n)
    if job.returncode:
        sys.exit(f"{(folder / 'output.txt').read_text()}\nThe resumed job failed.")
    return first.batches, second.refresh()


def uninterrupted(texts, order, grows_at, seed=0):
    """The weights after a plain loop: one rank, no workers, whole batches and the mean loss."""
    model, optimizer = untrained()
    plan = order.batch(SMALL).then(order.batch(LARGE), at=grows_at)
    loader = Loader(Paragraphs(texts), cr.Sampler(plan), collate_fn=collate, seed=seed)
    for batch in tqdm(loader, desc="1 rank, to compare", unit=" steps"):
        (model(batch).sum() / batch["tokens"][:, 1:].count_nonzero()).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.state_dict()


def distance(weights, others):
    return torch.cat([(weights[name] - others[name]).ravel() for name in weights]).abs().max()


def faults(order, seen):
    """What is wrong, unless each sample of the order was seen once, and no other."""
    due, seen = Counter(order.to_numpy().tolist()), Counter(seen)
    found = {"never came": sorted(due - seen), "came too often": sorted(seen - due)}
    return [f"{len(which)} samples {fault}: {which[:5]}" for fault, which in found.items() if which]


def main(folder, samples):
    texts, order, held_out = read_data(samples)
    first, second = kill_and_resume(folder, samples, len(order))
    before, after = ([batch["step"] for batch in run] for run in (first, second))
    trained = samples_of(kept(first, second))
    scores = json.loads((folder / "scores.json").read_text())
    weights = torch.load(folder / "checkpoint.pt")["model"]
    gap = distance(weights, uninterrupted(texts, order, grows_at=min(after) - 1))

    found = faults(order, trained) + faults(held_out, [at for at, _ in scores])
    if min(after) == 1:
        found.append("the second run started afresh, as the first saved no checkpoint")
    if not gap <= ROUNDING:
        found.append(f"a weight is {gap:.1e} from the uninterrupted run's")
    if found:
        sys.exit("\n".join(["FAILED", *found]))
    loss = sum(loss for _, loss in scores) / sum(len(texts[index]) - 1 for index, _ in scores)
    print(f"""
Killed    2 ranks × 2 micro-batches with SIGKILL, after step {max(before)}
Resumed   on 3 ranks × 3 at step {min(after)}, with batches of {LARGE} in place of {SMALL}
Trained   on {len(trained):,} randomly augmented samples in {max(after)} steps, each exactly once
Scored    {len(scores):,} held-out samples on 3 ranks, each exactly once; loss {loss:.2f}
Weights   within {gap:.0e} of those of one uninterrupted rank""")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=6000)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the job is cleaned up
    torch.set_num_threads(1)  # more would only slow so small a model
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), arguments.samples)
