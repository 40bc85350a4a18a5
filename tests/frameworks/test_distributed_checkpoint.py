import pytest

from tests.frameworks.harness import Proof, Run, outcomes_of, the_proof

RESUMES = {f"from {count}": Run(resume=("fixed", count)) for count in (5, 6, 8)}
RUNS = {**the_proof(), **RESUMES, "other plan": Run("reseeded", resume=("fixed", 2))}
outcomes = outcomes_of("with_dcp", RUNS)


class TestProof(Proof):
    pass


@pytest.mark.parametrize("name", RESUMES)
def test_it_resumes_around_the_end_of_an_epoch(outcomes, name):
    outcomes.check_unbroken(name)


def test_another_plans_checkpoint_is_refused(outcomes):
    assert "StateError" in outcomes.error("other plan")
