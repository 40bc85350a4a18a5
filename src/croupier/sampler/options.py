"""How a sampler deals, whatever the plan."""

from typing import NamedTuple

from croupier.changes.timeline import Timeline
from croupier.sampler.deal import Deal
from croupier.sampler.lane_turns import LaneTurns
from croupier.sampler.round_robin import RoundRobin
from croupier.sampler.split import Split
from croupier.sampler.whole_steps import WholeSteps


class Options(NamedTuple):
    """The sampler's options, under their public names."""

    batch_size: int | None
    remainder: str
    split: Split | None = None
    min_size: int | None = None
    rank: int | None = None  # as given, and not as found
    world_size: int | None = None

    def check(self, plan: Timeline, place: tuple[int, int]) -> None:
        """Refuses a plan that cannot be dealt so from there on, as far as that can be foreseen."""
        if self.split:
            if self.batch_size:
                raise ValueError(
                    f"batch_size is {self.batch_size}, but under a split each of the plan's "
                    "batches is one step of the job; leave it out, and size the steps in the plan"
                )
            if not plan.facts.is_batched:
                raise ValueError(
                    "split needs a plan of batches, each of which is one step of the whole job, "
                    "but got an order; batch it, as order.batch(256) does"
                )
            for each in plan.in_force_from(place):
                self.split._check(each, self.remainder, self.min_size or each.facts.min_size)
        elif self.min_size and self.min_size > 1 and self.remainder == "uneven":
            raise ValueError(
                f"min_size is {self.min_size}, but remainder='uneven' leaves the last step as it "
                "falls; use remainder='spread'"
            )
        elif self.min_size and not plan.facts.is_batched and self.min_size > (self.batch_size or 1):
            raise ValueError(
                f"min_size is {self.min_size}, but batch_size is {self.batch_size}; "
                "give a batch_size of at least that"
            )

    def deal(self, plan: Timeline, epoch: int, start: int, world_size: int) -> Deal:
        rest = (plan, epoch, start), world_size
        if self.split:
            return WholeSteps(*rest, self.split, self.remainder, self.min_size)
        kind = LaneTurns if plan.facts.lanes and world_size > 1 else RoundRobin
        return kind(*rest, self.batch_size, self.remainder, self.min_size)
