import torch

import croupier as cr
from croupier.frameworks.torch import Loader
from tests.frameworks.harness import Proof, Run, outcomes_of, the_proof
from tests.plans import flat

UNTRACKED = {"shard_again": True, "untracked": True}
RUNS = {
    **the_proof(),
    "in epoch 1": Run(resume=("fixed", 8)),
    "sharded again": Run("sixteen", options={"shard_again": True}),
    "untracked": Run(options=UNTRACKED),
    "left to Fabric": Run("sixteen", options=UNTRACKED | {"seat": {"rank": 0, "world_size": 1}}),
}
outcomes = outcomes_of("with_fabric", RUNS)


class TestProof(Proof):
    pass


def test_fabrics_own_count_of_epochs_does_not_undo_a_resume(outcomes):
    outcomes.check_unbroken("in epoch 1")


def test_a_second_sharding_is_refused(outcomes):
    assert "shards it a second time" in outcomes.error("sharded again")
    assert "shards this sampler a second time" in outcomes.error("untracked")


def test_a_checkpoint_from_any_micro_batch_gives_each_sample_once_and_keeps_a_replan(tmp_path):
    from lightning import Fabric
    from lightning.fabric.plugins.environments import LightningEnvironment

    plan = cr.indices(12).shuffle().batch(4)
    changed = plan.skip(1, at=(1, 1))

    def train(checkpoint=None):
        fabric = Fabric(accelerator="cpu", plugins=LightningEnvironment())
        sampler = cr.Sampler(plan, split=cr.Split(micro_batches=2))
        model = torch.nn.Embedding.from_pretrained(torch.zeros(12, 1), freeze=False)
        model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=1))
        state = {"model": model, "loader": Loader(range(12), sampler, flat=True)}
        if checkpoint:
            fabric.load(checkpoint, state)
        for epoch in sampler.epochs(2):
            for number, batch in enumerate(state["loader"], 1):
                fabric.backward(-model(batch).sum())
                if number % 2 == 0:
                    optimizer.step()
                    optimizer.zero_grad()
                if not checkpoint:
                    sampler.replan(changed)
                    fabric.save(tmp_path / f"{epoch}-{number}", state)
        return model.weight.flatten().tolist()  # how often each sample was learnt

    expected = [flat([changed.tolist(0), changed.tolist(1)]).count(i) for i in range(12)]
    assert train() == expected
    assert [train(checkpoint) for checkpoint in tmp_path.iterdir()] == 10 * [expected]


def test_fabric_may_shard_a_sampler_that_does_not(outcomes):
    assert sorted(flat(outcomes.steps("left to Fabric"))) == sorted(2 * list(range(16)))
