"""The job's side of `whole_steps`: a model, its data and its optimizer, for any framework."""

import torch
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, default_collate

import croupier as cr
from croupier.frameworks.torch import MicroBatches
from tests.frameworks.harness import LENGTHS, PLANS, SIZE
from tests.frameworks.whole_steps import MOMENTUM, rate_of


class Learner(torch.nn.Module):
    """Its loss is the mean over the tokens of the whole step, where ranks average gradients."""

    def __init__(self, trial):
        super().__init__()
        self.trial, options = trial, trial.options
        self.weight = torch.nn.Parameter(torch.ones(2))  # one for each rank to hold, under FSDP
        self.sampler = cr.Sampler(
            PLANS[trial.run.plan], split=cr.Split(LENGTHS, **options["split"])
        )
        self.is_flat = options.get("flat", "micro_batches" in options["split"])
        self.accumulation = options.get("accumulation", options["split"].get("micro_batches", 1))

    def forward(self, index):
        self.trial.receive(index.tolist())
        errors = self.weight.mean() * index / SIZE - 2
        summed = (errors.square() * torch.tensor(LENGTHS)[index]).sum()
        return summed * self.sampler.world_size / self.sampler.total(LENGTHS)

    def loader(self):
        options = {"batch_sampler": self.sampler, "num_workers": self.trial.run.workers}
        if not self.trial.options["split"]:
            return DataLoader(self.trial.dataset, **options)
        dataset = MicroBatches(self.trial.dataset, default_collate)
        return DataLoader(dataset, collate_fn=list, **options)

    def optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=1, momentum=MOMENTUM)
        optimizer.register_step_post_hook(self._note_update)
        return optimizer, LambdaLR(optimizer, rate_of)

    def replan_if_due(self):
        position, plan = self.trial.options.get("replan", (None, None))
        if (self.sampler.epoch, self.sampler.state_dict()["position"]) == (0, position):
            self.sampler.replan(PLANS[plan])

    def _note_update(self, optimizer, *_):
        if not self.trial.batches:
            return  # get_state_dict takes a step, to make the optimizer's state
        weight = self.weight.detach()
        update = {
            "batches": len(self.trial.batches),
            "rate": optimizer.param_groups[0]["lr"],
            "tokens": self.sampler.total(LENGTHS),
            "weight": getattr(weight, "to_local", lambda: weight)()[0].item(),
        }
        self.trial.note("updates", update)
