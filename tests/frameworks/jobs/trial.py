"""The job's side of the harness: it plays each run, and writes down what happened."""

import gc
import json
import multiprocessing
import os
import runpy
import sys
import traceback
import warnings
from contextlib import chdir, nullcontext, suppress
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import DataLoader, Dataset

from croupier._base.errors import CroupierWarning
from tests.frameworks.harness import SIZE, Run
from tests.frameworks.jobs.ranks import on_ranks
from tests.launch import ROOT


class Crash(Exception):
    pass


class Samples(Dataset):
    """Each sample is its own index. It logs what is loaded, in whichever process."""

    def __init__(self, log=os.devnull):
        self._log = Path(log)
        self._log.open("a").close()

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        with self._log.open("a") as log:
            log.write(f"{index}\n")
        return {"index": index}


class Model(torch.nn.Module):
    def __init__(self, trial):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
        self._trial = trial

    def forward(self, index):
        self._trial.receive(index.tolist())
        return {"loss": (self.weight * index / SIZE).square().mean()}


class Trial:
    """One run, as a job sees it."""

    def __init__(self, name, run):
        self.run, self.options, self.folder = run, run.options, Path(name).resolve()
        self.folder.mkdir(exist_ok=True)
        self.dataset = Samples(self.folder / "loaded")
        self.batches, self.notes = [], {}
        self.resume_from = run.resume and Path(run.resume[0], f"after{run.resume[1]}").resolve()

    @property
    def checkpoint(self):
        """Where to save now, so that other runs can resume from here."""
        return self.folder / f"after{len(self.batches)}"

    def loader(self, sampler, kind=DataLoader, **options):
        return kind(self.dataset, batch_sampler=sampler, num_workers=self.run.workers, **options)

    def receive(self, batch):
        if len(self.batches) == self.run.stop:
            raise Crash
        self.batches.append(batch)

    def note(self, key, value):
        self.notes.setdefault(key, []).append(value)


def main(train, example, *, starts_group=False):
    """Plays the runs on two ranks, then those on one, and then the resumes on two."""
    runs = {name: Run(**fields) for name, fields in json.loads(sys.argv[1]).items()}
    stages = [
        (2, {name: run for name, run in runs.items() if run.ranks == 2 and not run.resume}),
        (1, {name: run for name, run in runs.items() if run.ranks == 1}),
        (2, {name: run for name, run in runs.items() if run.ranks == 2 and run.resume}),
    ]
    for ranks, chosen in stages:
        on_ranks(ranks, _play, chosen, train, example, starts_group)


def _play(runs, train, example, starts_group):
    rank = os.environ["RANK"]
    if starts_group:
        dist.init_process_group("gloo")
    for name, run in runs.items():
        trial = Trial(name, run)
        report = {"error": None, "traceback": None}
        with warnings.catch_warnings(record=True) as caught, suppress(Crash):
            warnings.simplefilter("always")
            try:
                _try_example(trial, example) if trial.options.get("example") else train(trial)
            except (AssertionError, ValueError, TypeError, RuntimeError) as error:
                report = {"error": repr(error), "traceback": traceback.format_exc()}
        ours = [str(w.message) for w in caught if w.category is CroupierWarning]
        report |= {"batches": trial.batches, "notes": trial.notes, "warnings": ours}
        (trial.folder / f"rank{rank}.json").write_text(json.dumps(report))
        for worker in multiprocessing.active_children():
            worker.terminate()  # or collecting an abandoned loader waits five seconds for each
        _wait_for_all()


def _try_example(trial, example):
    """Runs the file whole. Then, elsewhere, stops it before its 8th update and reruns it."""
    example = trial.options.get("file", example)
    for folder, stop in [("whole", None), ("resumed", 7), ("resumed", None)]:
        weights = []

        def record(optimizer, *_, weights=weights, stop=stop):
            if len(weights) == stop:
                raise Crash
            trial.note("rates", optimizer.param_groups[0]["lr"])
            tensors = [each for group in optimizer.param_groups for each in group["params"]]
            weights.append(sum(each.double().square().sum().item() for each in tensors))

        os.environ["WORLD_SIZE"] = str(trial.run.ranks)  # Lightning removes it when it is done
        (trial.folder / folder).mkdir(exist_ok=True)
        with register_optimizer_step_pre_hook(record), chdir(trial.folder / folder):
            with suppress(Crash), _in_running_group(trial):
                runpy.run_path(f"{ROOT}/examples/frameworks/{example}", run_name="__main__")
            _wait_for_all()
        trial.note("weights", weights)


def _in_running_group(trial):
    """The group outlives the example, which is held to freeing its model before it ends one."""

    def end():
        models = [
            each for each in gc.get_objects() if issubclass(type(each), DistributedDataParallel)
        ]
        trial.note("models left", len(models))

    if not dist.is_initialized():  # the framework starts it
        return nullcontext()
    gc.collect()
    return patch.multiple(dist, init_process_group=lambda *_, **__: None, destroy_process_group=end)


def _wait_for_all():
    if dist.is_initialized():
        dist.barrier()
