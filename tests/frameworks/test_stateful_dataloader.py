import pytest

from tests.frameworks.harness import Proof, Run, outcomes_of, the_proof

RESUMES = {
    f"from {count} with {workers} workers": Run(workers=workers, resume=(source, count))
    for source, workers in [("fixed", 2), ("no workers", 0)]
    for count in (5, 6, 8)
}
RUNS = {**the_proof(), "no workers": Run(), **RESUMES, "tracked": Run(options={"track": True})}
outcomes = outcomes_of("with_torchdata", RUNS)


class TestProof(Proof):
    pass


@pytest.mark.parametrize("name", RESUMES)
def test_it_resumes_around_the_end_of_an_epoch(outcomes, name):
    outcomes.check_unbroken(name)


def test_tracking_it_is_refused(outcomes):
    assert "save its own state_dict()" in outcomes.error("tracked")
