"""Looking up one step of a job."""

from typing import NamedTuple

from croupier import Sampler
from croupier.sampler.deal import Deal


class Step(NamedTuple):
    epoch: int
    number: int | None  # none after a resume between two steps, as on another number of ranks
    hands: list[list[list[int]]]  # each rank's batches


def numbered(sampler: Sampler, number: int) -> Step:
    deal = sampler.deal(sampler.epoch)
    if number >= deal.steps:
        advice = "steps count from 0 in each epoch"
        if deal.steps and sampler.epoch == 0:
            epoch, step = divmod(number, deal.steps)
            advice += f", so if all are that long, this is --epoch {epoch} --step {step}"
        raise ValueError(
            f"--step is {number}, but epoch {sampler.epoch} has {deal.steps:,} steps; {advice}"
        )
    return Step(sampler.epoch, number, _hands(deal, number))


def after_state(sampler: Sampler) -> Step:
    """The first step of a job that resumes from the loaded state."""
    if not (rest := sampler.deal()).steps:
        sampler.seek(0)
        sampler.set_epoch(sampler.epoch + 1)
        return numbered(sampler, 0)
    number = sampler.deal(sampler.epoch).step_at(rest.start)
    return Step(sampler.epoch, number, _hands(rest, 0))


def _hands(deal: Deal, step: int) -> list[list[list[int]]]:
    ranks = range(deal.world_size)
    return [deal.batches(step, r) if step < deal.steps_of(r) else [] for r in ranks]
