"""Plans for TRL's `GRPOTrainer`. Its `SFTTrainer` takes `PlanMixin`. Tested with trl 1.21.0."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from fractions import Fraction
from functools import partial
from itertools import islice
from typing import Any

import trl
from trl.trainer.grpo_trainer import GRPOTrainer
from trl.trainer.utils import RepeatSampler

from croupier._base.errors import StateError
from croupier.frameworks._loaders import require_host
from croupier.frameworks._torch_loader import options_of
from croupier.frameworks._updates import START_OVER, Updates
from croupier.frameworks.transformers import PlanMixin
from croupier.public import AnyPlan, plan_of
from croupier.sampler.sampler import Sampler

__all__ = ["GRPOPlanMixin"]

_LEAST = "1.20"  # for how it finds its place within a generation
require_host(trl, _LEAST, GRPOTrainer, "_generate_and_score_completions")


class GRPOPlanMixin(PlanMixin):
    """Makes GRPO follow a plan. List it first: `class PlanTrainer(GRPOPlanMixin, GRPOTrainer)`.

    `plan` is an order of prompts, or a function that makes one from the dataset. A step is one
    generation, of `generation_batch_size // num_generations` prompts, which the mixin repeats.
    """

    _replaces = (RepeatSampler,)

    def __init__(self, *args: Any, plan: AnyPlan | Callable[[Any], AnyPlan], **kwargs: Any) -> None:
        if "split" in kwargs:
            raise TypeError("GRPO shares out each generation by itself; leave split out")
        super().__init__(*args, plan=plan, **kwargs)
        require_host(trl, _LEAST, self, "_step", "_buffered_inputs")

    def _unsplit(self, plan: AnyPlan, deal: partial[Sampler], usual: Any, size: int) -> Updates:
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
        sampler = deal(batch_size=prompts, rank=0, world_size=1, remainder="drop")
        collate = partial(_share, usual.collate_fn, args.num_generations, **deal.keywords)
        options = options_of(usual) | {"collate_fn": collate}
        return _Generations(usual.dataset, sampler, args, **options)

    # All the private names of TRL that it relies on. TRL generates whenever `_step` is a multiple
    # of a step's batches, or there are no `_buffered_inputs`. In that case it first guesses `_step`
    # from `global_step`, which is wrong once an epoch has ended in a short update.

    def _begin_epoch(self, model: Any) -> None:
        self._first_batch, self._buffered_inputs = len(self._updates) - self._updates.left, None

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        if self.model.training and self._buffered_inputs is None:
            self._step = self._first_batch
        return super()._generate_and_score_completions(inputs)


def _share(collate: Any, copies: int, prompts: list[Any], rank: int, world_size: int) -> Any:
    """One rank's run of the copies. All of a prompt's come from one draw, so they are alike."""
    each = len(prompts) * copies // world_size
    return collate(
        [deepcopy(prompts[at // copies]) for at in range(rank * each, (rank + 1) * each)]
    )


class _Generations(Updates):
    """Yields each step once for every batch that TRL cuts from its generation."""

    _done = 0  # the batches of a step that has begun and not ended
    _before: tuple[int, int] | None = None  # that step's place, once the sampler has passed it

    def __init__(self, dataset: Any, sampler: Sampler, args: Any, **options: Any) -> None:
        super().__init__(dataset, sampler, args, **options)
        self._repeats: int = args.steps_per_generation * args.num_iterations
        self._batch_size: int = args.generation_batch_size // args.steps_per_generation
        prompts = args.generation_batch_size // args.num_generations
        self._shape = f"{prompts} prompts and {Fraction(self._repeats, self.accumulation)} updates"

    def batches_in(self, steps: int) -> int:
        return steps * self._repeats

    @property
    def left(self) -> int:
        return super().left + self._repeats * bool(self._before) - self._done

    def take(self, batches: Iterator[Any]) -> tuple[list[Any], list[float], int]:
        taken = list(islice(batches, min(self.accumulation, self.left)))
        return taken, [1] * len(taken), len(taken) * self._batch_size

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.sampler.epoch:
            self._before, self._done = None, 0
        super().set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        before = self.cursor.place
        for step in super().__iter__():
            for done in range(self._done + 1, self._repeats):
                self._before, self._done = before, done
                yield step
            self._before, self._done, before = None, 0, self.cursor.place
            yield step

    def settle(self) -> None:
        done = str(Fraction(self._done, self._repeats))
        others = {"lag": self.lag, "step": self._shape, "done": done}
        self._settled = self._before or self.cursor.place, others

    def restore(self, saved: Mapping[str, Any]) -> None:
        if (before := saved.get("step")) != self._shape:
            raise StateError(
                f"a step had {before} and now has {self._shape}; keep generation_batch_size ÷ "
                "num_generations, and steps_per_generation × num_iterations ÷ "
                f"gradient_accumulation_steps; or {START_OVER}"
            )
        self._done = int(Fraction(saved["done"]) * self._repeats)
        super().restore(saved)
