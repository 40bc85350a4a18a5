"""Pretraining a small transformer on token files, under a plan that changes as the run goes on.

torchrun --nproc-per-node 2 pretraining.py FOLDER
torchrun --nproc-per-node 2 pretraining.py FOLDER --vocabulary 50304 \\
    --corpus web "web/*.idx" web-valid.idx --corpus books "books/*.idx" books-valid.idx

Start it again to resume, on any number of ranks.
"""

import argparse
import sysconfig
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import croupier as cr
from croupier import tokens
from croupier.frameworks.torch import Loader, gather

LENGTH, SEQUENCES = 64, 3200  # the tokens of a sequence, and the sequences of the run
SMALL, LARGE = 16, 32  # the whole job's batch size, before and after the ramp
MOST_PASSES = 2  # over any corpus
RAMP, SPIKE, FEEDBACK, ANNEAL = 20, 25, range(30, 70, 10), 70  # the steps at which the plan changes


def write_corpora(folder):
    """Python's own code and docstrings, with bytes as tokens, in datatrove's format."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    cuts = [file.read_bytes().split(b'"""') for file in files]
    for name, first, size in [("code", 0, 400_000), ("docstrings", 1, 60_000)]:
        texts = [text for cut in cuts for text in cut[first::2] if 0 < len(text) <= 1000]
        texts = texts[: np.searchsorted(np.cumsum([len(text) for text in texts]), size)]
        for use, part in zip(["train", "valid"], cr.divide(texts, [19, 1], seed=0), strict=True):
            own, path = [texts[index] for index in part.to_numpy()], folder / f"{name}-{use}.ds"
            np.frombuffer(b"".join(own), np.uint8).astype("<u2").tofile(path)
            np.cumsum([len(text) for text in own]).astype("<u8").tofile(f"{path}.index")


class Model(nn.Module):
    def __init__(self, vocabulary, width=32):
        super().__init__()
        self.embed, self.places = nn.Embedding(vocabulary, width), nn.Embedding(LENGTH, width)
        self.layer = nn.TransformerEncoderLayer(
            width, 2, 2 * width, dropout=0, activation="gelu", batch_first=True, bias=False
        )
        self.out = nn.Linear(width, vocabulary)

    def forward(self, batch):
        """Each sequence's mean loss."""
        inputs, labels = batch["input_ids"][:, :-1], batch["input_ids"][:, 1:]
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        hidden = self.layer(self.embed(inputs) + self.places.weight, mask, is_causal=True)
        return nn.functional.cross_entropy(self.out(hidden).mT, labels, reduction="none").mean(1)


def mixture(sources, weights, batch_size):
    return cr.mix(sources, weights, size=SEQUENCES).batch(batch_size)


def first_plan(sources):
    """Even weights, a ramp of the batch size, and five steps left out, as after a loss spike."""
    weights = cr.cap_weights(
        dict.fromkeys(sources, 1), sources, draws=SEQUENCES, passes=MOST_PASSES
    )
    small, large = mixture(sources, weights, SMALL), mixture(sources, weights, LARGE)
    return small.then(large, at=RAMP).skip(5, at=SPIKE)


def reweight(sampler, sources, weights):
    """From the next step on, within the passes that each corpus has left."""
    left = {name: max(MOST_PASSES - passes, 0) for name, passes in sampler.passes().items()}
    weights = cr.cap_weights(weights, sources, draws=sampler.remaining * LARGE, passes=left)
    sampler.replan(sampler.plan.then(mixture(sources, weights, LARGE), at=sampler.state_dict()))


@torch.no_grad()
def validate(model, data, part):
    """The loss on one corpus. Rounded, it gives the same weights on any number of ranks."""
    scorer = cr.Sampler(part.batch(LARGE), split=cr.Split())
    own = torch.cat([model(batch) for batch in Loader(data, scorer)])
    return round(float(np.mean(gather(scorer, own.tolist())[1])), 2)


def main(folder, corpus, vocabulary, micro_batches):
    dist.init_process_group("gloo")
    folder.mkdir(parents=True, exist_ok=True)
    if not corpus:
        corpus = [
            (name, folder / f"{name}-train.ds", folder / f"{name}-valid.ds")
            for name in ("code", "docstrings")
        ]
        if dist.get_rank() == 0:
            write_corpora(folder)
        dist.barrier()
    train = tokens.Sequences({name: tokens.read(own) for name, own, _ in corpus}, LENGTH, overlap=1)
    valid = tokens.Sequences({name: tokens.read(own) for name, _, own in corpus}, LENGTH, overlap=1)
    sources = {name: part.shuffle(seed=0) for name, part in train.parts.items()}
    sampler = cr.Sampler(first_plan(sources), split=cr.Split(micro_batches=micro_batches))
    loader = Loader(train, sampler, num_workers=1)

    torch.manual_seed(0)
    model = Model(vocabulary)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if (checkpoint := folder / "checkpoint.pt").exists():
        for name, saved in torch.load(checkpoint).items():
            parts[name].load_state_dict(saved)  # the loader's brings the replans along

    parallel = nn.parallel.DistributedDataParallel(model)
    for _ in sampler.epochs(1):
        for step in loader:
            for batch, scale in zip(step, sampler.loss_scales(), strict=True):
                with nullcontext() if batch is step[-1] else parallel.no_sync():
                    (parallel(batch).sum() * scale).backward()
            optimizer.step()
            optimizer.zero_grad()

            done = loader.state_dict()["position"]
            if done % 10 and sampler.remaining:
                continue
            losses = {name: validate(model, valid, part) for name, part in valid.parts.items()}
            if done in FEEDBACK:
                reweight(sampler, sources, losses)
            elif done == ANNEAL:  # on the last corpus, taken to be the best
                reweight(sampler, sources, dict.fromkeys(sources, 1) | {[*sources][-1]: 9})
            if sampler.rank == 0:
                passes = {name: round(each, 2) for name, each in sampler.passes().items()}
                print(f"step {done}: losses {losses}, passes {passes}", flush=True)
                saved = {name: part.state_dict() for name, part in parts.items()}
                torch.save(saved, folder / "partial.pt")
                (folder / "partial.pt").replace(checkpoint)  # a kill leaves the old one whole
    del parallel  # freed after its group, DDP can hang in gloo
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("folder", type=Path, help="for the checkpoint, and the default corpora")
    parser.add_argument("--corpus", nargs=3, action="append", metavar=("NAME", "TRAIN", "VALID"))
    parser.add_argument("--vocabulary", type=int, default=256)
    parser.add_argument("--micro-batches", type=int, default=2, help="in each rank's step")
    main(**vars(parser.parse_args()))
