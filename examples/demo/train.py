"""Trains a tiny byte-level language model on Python's own source.

It resumes on any number of ranks, with any number of micro-batches, and with another batch size.

torchrun --nproc-per-node 2 train.py FOLDER
"""

import argparse
import json
import sysconfig
from contextlib import nullcontext
from itertools import compress, islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import croupier as cr
from croupier.frameworks.torch import Loader, gather

FIRST_BATCH_SIZE = 32  # of the whole job


def read_data(count):
    """Paragraphs, the order of those to train on, and that of those held out."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    texts = (text.strip() for file in files for text in file.read_bytes().split(b"\n\n"))
    texts = list(islice((text for text in texts if 2 <= len(text) <= 256), count))
    train, held_out = cr.divide(texts, [9, 1], seed=0)
    return texts, train.shuffle(seed=0), held_out


class Paragraphs:
    """As augmentation, a random share of each one's bytes are misprinted."""

    def __init__(self, texts, misprints=0.05):
        self.texts, self.misprints = texts, misprints

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, index):
        tokens = torch.tensor(list(self.texts[index]))
        is_wrong = torch.rand(len(tokens)) < self.misprints  # the loader has seeded this
        return index, torch.where(is_wrong, torch.randint_like(tokens, 32, 127), tokens)


def collate(samples):
    indices, rows = zip(*samples, strict=True)
    return {"indices": indices, "tokens": nn.utils.rnn.pad_sequence(rows, batch_first=True)}


class Model(nn.Module):
    def __init__(self, width=48, context=6):
        super().__init__()
        self.embed, self.out = nn.Embedding(256, width), nn.Linear(width, 256)
        self.conv = nn.Conv1d(width, width, context, padding=context - 1)

    def forward(self, batch):
        """Each sample's summed loss. Padding is byte 0."""
        inputs, labels = batch["tokens"][:, :-1], batch["tokens"][:, 1:]
        hidden = self.conv(self.embed(inputs).mT)[..., : inputs.shape[1]]
        logits = self.out(hidden.mT.tanh()).flatten(0, 1)
        each = nn.functional.cross_entropy(logits, labels.ravel(), ignore_index=0, reduction="none")
        return each.view_as(labels).sum(1)


def untrained():
    torch.manual_seed(0)
    model = Model()
    return model, torch.optim.Adam(model.parameters(), lr=5e-3)


def main(folder, samples, batch_size, micro_batches):
    dist.init_process_group("gloo")
    texts, order, held_out = read_data(samples)
    lengths = [len(text) - 1 for text in texts]  # the bytes that are predicted
    split = cr.Split(lengths, padded=True, micro_batches=micro_batches)
    sampler = cr.Sampler(order.batch(FIRST_BATCH_SIZE), split=split)
    loader = Loader(Paragraphs(texts), sampler, collate_fn=collate, num_workers=2)

    model, optimizer = untrained()
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if (checkpoint := folder / "checkpoint.pt").exists():
        for name, saved in torch.load(checkpoint).items():
            parts[name].load_state_dict(saved)
    if batch_size:
        sampler.replan(sampler.plan.then(order.batch(batch_size), at=loader.state_dict()))

    parallel = nn.parallel.DistributedDataParallel(model)
    log = (folder / f"rank-{sampler.rank}-of-{sampler.world_size}.jsonl").open("a", buffering=1)
    for _ in sampler.epochs(1):
        for step in loader:
            for batch, scale in zip(step, sampler.loss_scales(lengths), strict=True):
                with nullcontext() if batch is step[-1] else parallel.no_sync():
                    (parallel(batch).sum() * scale).backward()
            optimizer.step()
            optimizer.zero_grad()

            done = loader.state_dict()["position"]  # under a split, it counts steps
            counted = compress(step, sampler.loss_scales())  # one of only repeats weighs nothing
            trained = [index for batch in counted for index in batch["indices"]]
            print(json.dumps({"step": done, "indices": trained}), file=log)
            if sampler.rank == 0 and (done % 20 == 0 or not sampler.remaining):
                saved = {name: part.state_dict() for name, part in parts.items()}
                torch.save(saved, folder / "partial.pt")
                (folder / "partial.pt").replace(checkpoint)  # a kill leaves the old one whole

    scorer, results = cr.Sampler(held_out.batch(64), split=split), []
    with torch.no_grad():
        for step in Loader(Paragraphs(texts, misprints=0), scorer, collate_fn=collate):
            for batch in step:
                results += zip(batch["indices"], model(batch).tolist(), strict=True)
    _, scores = gather(scorer, results)
    if scorer.rank == 0:
        (folder / "scores.json").write_text(json.dumps(scores))
    del parallel  # freed after its group, DDP can hang in gloo
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the checkpoint and the logs")
    parser.add_argument("--samples", type=int, default=6000)
    parser.add_argument("--batch-size", type=int, help="of the whole job, from here on")
    parser.add_argument("--micro-batches", type=int, default=2, help="in each rank's step")
    main(**vars(parser.parse_args()))
