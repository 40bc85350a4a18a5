"""Trains a tiny byte-level language model on Python's own source, and resumes exactly.

torchrun --nproc-per-node 2 train.py FOLDER
"""

import argparse
import json
import sysconfig
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

import croupier as cr
from croupier.frameworks.torch import check_ranks, gather


def read_paragraphs(count):
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    texts = (text.strip() for file in files for text in file.read_bytes().split(b"\n\n"))
    return list(islice((text for text in texts if 2 <= len(text) <= 512), count))


def held_out_of(count):
    return count // 30 * 3 + 1  # a tenth, and awkward: 3 ranks cannot share it evenly


def collate(samples):
    indices, texts = zip(*samples, strict=True)
    rows = [torch.tensor(list(text)) for text in texts]
    return indices, nn.utils.rnn.pad_sequence(rows, batch_first=True)


def losses(model, tokens):
    """Each sample's summed loss. Padding is byte 0."""
    logits = model(tokens[:, :-1]).flatten(0, 1)
    each = nn.functional.cross_entropy(
        logits, tokens[:, 1:].ravel(), ignore_index=0, reduction="none"
    )
    return each.view(len(tokens), -1).sum(1)


class Model(nn.Module):
    def __init__(self, width=48, context=6):
        super().__init__()
        self.embed, self.out = nn.Embedding(256, width), nn.Linear(width, 256)
        self.conv = nn.Conv1d(width, width, context, padding=context - 1)

    def forward(self, tokens):
        hidden = self.conv(self.embed(tokens).mT)[..., : tokens.shape[1]]
        return self.out(hidden.mT.relu())


def main(folder, samples, budget):
    dist.init_process_group("gloo")
    texts = read_paragraphs(samples)
    dataset, lengths = list(enumerate(texts)), [len(text) for text in texts]

    split, held_out = cr.indices(dataset).shuffle(seed=0).at_epoch(0), held_out_of(len(dataset))
    sampler = cr.Sampler(cr.batch_by_length(split[held_out:].shuffle(seed=0), lengths, budget))
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=collate, num_workers=2)
    loader = sampler.track(loader)

    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    parts, step = {"model": model, "optimizer": optimizer, "sampler": sampler}, 0
    if (checkpoint := folder / "checkpoint.pt").exists():
        saved = torch.load(checkpoint)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    check_ranks(sampler)

    parallel = nn.parallel.DistributedDataParallel(model)
    log = (folder / f"rank-{sampler.rank}-of-{sampler.world_size}.jsonl").open("a", buffering=1)
    for _ in sampler.epochs(1):
        for indices, tokens in loader:
            loss = losses(parallel, tokens).sum() / tokens[:, 1:].count_nonzero()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            print(json.dumps({"step": step, "indices": indices, "loss": loss.item()}), file=log)
            if step % 20 == 0 and sampler.rank == 0:
                saved = {"step": step} | {name: part.state_dict() for name, part in parts.items()}
                torch.save(saved, folder / "partial.pt")
                (folder / "partial.pt").replace(checkpoint)  # a kill leaves the old one whole

    scorer, results = cr.Sampler(cr.batch_by_length(split[:held_out], lengths, budget)), []
    with torch.no_grad():
        for indices, tokens in DataLoader(dataset, batch_sampler=scorer, collate_fn=collate):
            results += zip(indices, losses(model, tokens).tolist(), strict=True)
    _, scores = gather(scorer, results)
    if scorer.rank == 0:
        (folder / "scores.json").write_text(json.dumps(scores))
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the checkpoint and the logs")
    parser.add_argument("--samples", type=int, default=12_000)
    parser.add_argument("--budget", type=int, default=2048, help="padded bytes in a rank's batch")
    main(**vars(parser.parse_args()))
