from tests.frameworks.harness import Proof, Run, outcomes_of, the_proof

RUNS = {
    **the_proof(),
    "in epoch 1": Run(resume=("fixed", 8)),
    "sharded again": Run("sixteen", options={"shard_again": True}),
}
outcomes = outcomes_of("with_fabric", RUNS)


class TestProof(Proof):
    pass


def test_fabrics_own_count_of_epochs_does_not_undo_a_resume(outcomes):
    outcomes.check_unbroken("in epoch 1")


def test_a_second_sharding_is_refused(outcomes):
    assert "shards it a second time" in outcomes.error("sharded again")
