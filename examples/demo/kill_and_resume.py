"""Runs train.py on 2 ranks, kills it in mid-epoch, resumes it on 3, and checks every sample.

The check uses only what the training loop logged, and asks croupier nothing.
"""

import argparse
import json
import math
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import mean

import psutil
from tqdm import tqdm
from train import held_out_of, read_paragraphs


@contextmanager
def torchrun(ranks, folder, samples, budget):
    """Starts the job. Leaving the block sends SIGKILL to whatever is left of it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command += [Path(__file__).with_name("train.py"), folder]
    command += [f"--samples={samples}", f"--budget={budget}"]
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


def count(batches):
    return sum(len(batch["indices"]) for batch in batches)


def kept(first, second):
    """The first run's steps after its last checkpoint died with it, and are in no model."""
    resumed_at = min((batch["step"] for batch in second), default=math.inf)
    return [batch for batch in first if batch["step"] < resumed_at] + second


def faults(samples, trained, scored):
    """What is wrong, unless each sample was either trained on once or scored once."""
    seen = Counter(index for batch in trained for index in batch["indices"]) + Counter(scored)
    found = {
        "were never seen": [index for index in range(samples) if index not in seen],
        "came more than once": [index for index, times in seen.items() if times > 1],
    }
    return [f"{len(which)} samples {fault}: {which[:5]}" for fault, which in found.items() if which]


def padding(batches, lengths):
    padded = sum(len(batch) * max(lengths[index] for index in batch) for batch in batches)
    return 1 - sum(lengths[index] for batch in batches for index in batch) / padded


def summarise(first, second, scores, lengths):
    trained = sorted(kept(first, second), key=lambda batch: batch["step"])
    batches = [batch["indices"] for batch in trained]
    drawn = [index for batch in batches for index in batch]
    random.Random(0).shuffle(drawn)
    size = round(len(drawn) / len(batches))
    plain = [drawn[start : start + size] for start in range(0, len(drawn), size)]
    start, end = (mean(batch["loss"] for batch in part) for part in (trained[:4], trained[-20:]))
    score = sum(loss for _, loss in scores) / sum(lengths[index] - 1 for index, _ in scores)
    ours, theirs = padding(batches, lengths), padding(plain, lengths)
    killed_at, resumed_at = max(b["step"] for b in first), min(b["step"] for b in second)
    return f"""
Killed    2 ranks with SIGKILL, after step {killed_at}
Resumed   on 3 ranks at step {resumed_at}, and finished at step {trained[-1]["step"]}
Trained   on {len(drawn):,} samples, each exactly once; loss {start:.2f} to {end:.2f}
Scored    {len(scores):,} samples on 3 ranks, each exactly once; loss {score:.2f}
Padding   {ours:.1%}, against {theirs:.1%} in plain batches of {size}"""


def main(folder, samples, budget):
    lengths = [len(text) for text in read_paragraphs(samples)]
    held_out = held_out_of(len(lengths))
    first, second = Log(folder, 2), Log(folder, 3)
    with tqdm(total=len(lengths) - held_out, desc="2 ranks", unit=" samples") as bar:
        with torchrun(2, folder, samples, budget) as job:
            while job.poll() is None and bar.n < 0.4 * bar.total:
                bar.update(count(first.refresh()) - bar.n)
                time.sleep(0.02)
        if job.returncode != -signal.SIGKILL:
            sys.exit(f"{(folder / 'output.txt').read_text()}\nThe job ended before the kill.")
        first.refresh()
        bar.set_description("killed; 3 ranks")
        with torchrun(3, folder, samples, budget) as job:
            while job.poll() is None:
                time.sleep(0.2)
                bar.update(count(kept(first.batches, second.refresh())) - bar.n)
    if job.returncode:
        sys.exit(f"{(folder / 'output.txt').read_text()}\nThe resumed job failed.")

    scores = json.loads((folder / "scores.json").read_text())
    trained = kept(first.batches, second.refresh())
    found = faults(len(lengths), trained, [index for index, _ in scores])
    if len(scores) != held_out:
        found.append(f"{len(scores)} samples were scored, not {held_out}")
    if len(trained) == len(second.batches):
        found.append("the second run started afresh, as the first saved no checkpoint")
    if found:
        sys.exit("\n".join(["FAILED", *found]))
    print(summarise(first.batches, second.batches, scores, lengths))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=12_000)
    parser.add_argument("--budget", type=int, default=2048)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the job is cleaned up
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), **vars(arguments))
