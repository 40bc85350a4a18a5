"""How a sampler deals, whatever the plan and the ranks."""

from typing import NamedTuple

from croupier._base.plan import Plan
from croupier.sampler.deal import Deal
from croupier.sampler.round_robin import RoundRobin


class Layout(NamedTuple):
    """The sampler's options, under their public names."""

    batch_size: int | None
    remainder: str

    def items_per_step(self, world_size: int) -> int:
        return world_size * (self.batch_size or 1)

    def deal(self, plan: Plan, epoch: int, start: int, world_size: int) -> Deal:
        return RoundRobin(plan, epoch, start, world_size, self.batch_size, self.remainder)
