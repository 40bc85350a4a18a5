"""Plans for TRL's `GRPOTrainer`. Its `SFTTrainer` takes `PlanMixin`. Tested with trl 1.20.0."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import trl
from trl.trainer.grpo_trainer import GRPOTrainer
from trl.trainer.utils import RepeatSampler

from croupier._base.errors import StateError
from croupier.frameworks._loaders import require_names, require_version
from croupier.frameworks._updates import START_OVER, Updates
from croupier.frameworks.torch import Packed
from croupier.frameworks.transformers import PlanMixin, _Host
from croupier.public import AnyPlan, plan_of
from croupier.sampler.sampler import Sampler
from croupier.sampler.split import Split

__all__ = ["GRPOPlanMixin"]

require_version(trl, "1.20")  # for how it finds its place within a generation
require_names(trl, GRPOTrainer, "_generate_and_score_completions")


class GRPOPlanMixin(PlanMixin):
    """Makes GRPO follow a plan. List it first: `class PlanTrainer(GRPOPlanMixin, GRPOTrainer)`.

    A step is one generation, of `generation_batch_size // num_generations` prompts, and an epoch's
    short last step is dropped. A job may resume on any number of ranks, if a step keeps its numbers
    of prompts and of updates. A checkpoint within a step generates it again.

    Args:
        *args: For the trainer.
        plan: An order of prompts, or a function that makes one from the dataset. The mixin repeats
            each for its generations.
        **kwargs: For the trainer.
    """

    args: Any
    _replaces = (RepeatSampler,)

    def __init__(self, *args: Any, plan: AnyPlan | Callable[[Any], AnyPlan], **kwargs: Any) -> None:
        if "split" in kwargs:
            raise TypeError("GRPO shares out each generation by itself; leave split out")
        super().__init__(*args, plan=plan, **kwargs)
        require_names(trl, self, "_step", "_buffered_inputs")

    def _deal(self, plan: AnyPlan, host: _Host, rank: int, world_size: int) -> Updates:
        args = self.args
        prompts = args.generation_batch_size // args.num_generations
        if plan_of("plan", plan).facts.is_batched:
            raise ValueError(
                "plan is one of batches, but generation_batch_size decides GRPO's; pass an order "
                "of prompts, such as cr.indices(dataset).shuffle(seed=0)"
            )
        if len(plan) < prompts:
            raise ValueError(
                f"the plan has {len(plan):,} prompts, but a generation takes {prompts:,}; lower "
                "generation_batch_size"
            )
        sampler = Sampler(plan, batch_size=prompts, rank=0, world_size=1, remainder="drop")
        groups = _Groups(host.rows, args.num_generations, rank, world_size)
        loader = host.load(groups, sampler=sampler, batch_size=None, collate_fn=host.collate)
        return _Generations(sampler, loader, args)

    # All the private names of TRL that it relies on. TRL generates whenever `_step` is a multiple
    # of a step's batches, or there are no `_buffered_inputs`. In that case it first guesses `_step`
    # from `global_step`, which is wrong once an epoch has ended in a short update.

    def _begin_epoch(self, batches_done: int) -> None:
        self._first_batch, self._buffered_inputs = batches_done, None

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        if self.model.training and self._buffered_inputs is None:  # type: ignore[attr-defined]
            self._step = self._first_batch
        return super()._generate_and_score_completions(inputs)  # type: ignore[misc]


class _Groups(Packed):
    """Its key is a step's prompts, and its item is one rank's share of their copies."""

    def __init__(self, dataset: Any, copies: int, rank: int, world_size: int) -> None:
        super().__init__(dataset)
        self._copies, self._rank, self._world_size = copies, rank, world_size

    def __getitem__(self, prompts: Any) -> list[Any]:
        shares = Split().share(np.repeat(prompts, self._copies), self._world_size)
        return super().__getitem__(shares[self._rank])


class _Generations(Updates):
    """Yields each step once for every batch that TRL cuts from its generation."""

    def __init__(self, sampler: Sampler, loader: Iterable[Any], args: Any) -> None:
        super().__init__(sampler, loader, args.gradient_accumulation_steps)
        self._repeats: int = args.steps_per_generation * args.num_iterations
        self._batch_size: int = args.generation_batch_size // args.steps_per_generation
        prompts = args.generation_batch_size // args.num_generations
        self._shape = f"{prompts} prompts and {Fraction(self._repeats, self.accumulation)} updates"
        self._resumes_at = 0  # the batches done of the step that was restored
        # Once a pass has begun: the last whole step, and the batches done of the next.
        self._place: tuple[dict[str, Any], int] | None = None

    def batches_in(self, steps: int) -> int:
        return steps * self._repeats

    def samples_in(self, batches: int) -> float:
        return batches * self._batch_size

    def __iter__(self) -> Iterator[Any]:
        state, first, self._resumes_at = self.state_dict(), self._resumes_at, 0
        for step in super().__iter__():
            for done in range(first + 1, self._repeats):
                self._place = state, done
                yield step
            state, first = self._place = self.state_dict(), 0
            yield step

    def save(self) -> dict[str, Any]:
        state, done = self._place or (self.state_dict(), self._resumes_at)
        share = str(Fraction(done, self._repeats))
        return super().save() | {"sampler": state, "step": self._shape, "done": share}

    def restore(self, saved: Mapping[str, Any]) -> int:
        if (before := saved.get("step")) != self._shape:
            raise StateError(
                f"a step had {before} and now has {self._shape}; keep generation_batch_size ÷ "
                "num_generations, and steps_per_generation × num_iterations ÷ "
                f"gradient_accumulation_steps; or {START_OVER}"
            )
        self._resumes_at = int(Fraction(saved["done"]) * self._repeats)
        return super().restore(saved) - self._resumes_at
