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


def test_fabric_may_shard_a_sampler_that_does_not(outcomes):
    assert sorted(flat(outcomes.steps("left to Fabric"))) == sorted(2 * list(range(16)))
