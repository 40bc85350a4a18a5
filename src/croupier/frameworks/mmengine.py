"""A batch sampler and a hook for mmengine's `Runner`. Tested with mmengine 0.10.7.

Importing this module registers both, under their names here.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any, NoReturn

from mmengine.dataset import DefaultSampler, InfiniteSampler
from mmengine.hooks import Hook
from mmengine.registry import DATA_SAMPLERS, FUNCTIONS, HOOKS
from mmengine.runner import BaseLoop, IterBasedTrainLoop, Runner

from croupier._base import checks
from croupier._base.errors import warn
from croupier.frameworks._loaders import sampler_of
from croupier.frameworks.torch import gather
from croupier.orders.sources import indices
from croupier.public import AnyPlan, plan_of
from croupier.sampler.sampler import Sampler
from croupier.sampler.tracking import Tracked

__all__ = ["PlanBatchSampler", "SamplerHook"]

_KEY = "croupier"


class PlanBatchSampler(Sampler):
    """A `Sampler` for the `batch_sampler` entry of a loader's config. It needs `SamplerHook`.

    Args:
        sampler: The loader's `DefaultSampler` or `InfiniteSampler`, which mmengine passes in. It
            only supplies the dataset, the seed and `shuffle`.
        batch_size: The loader's, which mmengine passes in. A plan of `Batches` ignores it.
        plan: A plan, or a config such as `dict(type="by_length", budget=4096)`. Its `type` is a
            function, or the name of one in mmengine's `FUNCTIONS`, that takes `dataset`, `seed`
            and the other keys, and returns a plan. By default, the whole dataset, shuffled if
            `sampler` shuffles.
        remainder: As for `Sampler`, but not `"uneven"`.
    """

    def __init__(
        self,
        *,
        sampler: DefaultSampler | InfiniteSampler,
        batch_size: int,
        plan: AnyPlan | Mapping[str, Any] | None = None,
        remainder: str = "spread",
    ) -> None:
        if type(sampler) not in (DefaultSampler, InfiniteSampler):
            raise TypeError(
                f"sampler is a {type(sampler).__name__}, whose choices the plan would replace; "
                "use dict(type='DefaultSampler'), and make those choices in the plan"
            )
        self._source, self._config, self._is_tracked = sampler, plan, False
        made = self._plan_with(sampler.seed)
        super().__init__(
            made,
            batch_size=None if plan_of("plan", made).facts.is_batched else batch_size,
            remainder=checks.choice("remainder", remainder, ("spread", "pad", "drop")),
        )

    def track(self, loader: Iterable[Any], *, flat: bool = False) -> Tracked[Any]:
        self._is_tracked = True
        return super().track(loader, flat=flat)

    def __iter__(self) -> Iterator[Any]:
        # IterBasedTrainLoop starts its workers before any hook has run, and before it resumes.
        # They must load nothing then, and it is no error unless the loop takes one of the batches.
        yield from super().__iter__() if self._is_tracked else [_Untracked()]

    @property
    def seed(self) -> int:
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        if seed != self._seed:
            super().__init__(self._plan_with(seed), **self.options._asdict())

    def _plan_with(self, seed: int) -> Any:
        self._seed, dataset = seed, self._source.dataset
        if self._config is None:
            return indices(dataset).shuffle(seed) if self._source.shuffle else indices(dataset)
        if isinstance(self._config, Mapping):
            return FUNCTIONS.build({"dataset": dataset, "seed": seed, **self._config})
        return self._config


class _Untracked:
    def __iter__(self) -> NoReturn:
        raise RuntimeError(
            "this loader has a PlanBatchSampler, but is not tracked; add dict(type='SamplerHook') "
            "to custom_hooks, or outside a Runner iterate over loader.batch_sampler.track(loader)"
        )


class SamplerHook(Hook):  # type: ignore[misc]
    """Resumes training exactly on any number of ranks, and puts evaluation in the dataset's order.

    It serves each loader that draws from a `Sampler`, and leaves the others alone.
    """

    def __init__(self) -> None:
        self._sampler: Sampler | None = None
        self._loaded: dict[str, Any] | None = None

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if (sampler := self._sampler) is not None:
            seed = sampler.seed if isinstance(sampler, PlanBatchSampler) else None
            checkpoint[_KEY] = {"sampler": sampler.state_dict(), "seed": seed}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._loaded = checkpoint.get(_KEY)

    def before_train(self, runner: Runner) -> None:
        loop = runner.train_loop
        if (sampler := _track(loop)) is None:
            return
        if sampler is self._sampler and self._loaded is None:  # train() again, to go on
            self._loaded = {"sampler": sampler.state_dict(), "seed": None}
        self._sampler = sampler
        if isinstance(loop, IterBasedTrainLoop):
            loop.dataloader_iterator = self._endless(runner, sampler)
        else:
            self._restore(runner, sampler)
        sampler.set_epoch(runner.epoch)

    def before_val_epoch(self, runner: Runner) -> None:
        _begin_evaluation(runner.val_loop)

    def before_test_epoch(self, runner: Runner) -> None:
        _begin_evaluation(runner.test_loop)

    def after_val_iter(self, runner: Runner, batch_idx: int, **batch: Any) -> None:
        _sort_results(runner.val_loop)

    def after_test_iter(self, runner: Runner, batch_idx: int, **batch: Any) -> None:
        _sort_results(runner.test_loop)

    def _endless(self, runner: Runner, sampler: Sampler) -> Iterator[Any]:
        yield from repeat(None, runner.iter)  # the loop throws away one batch for each past step
        self._restore(runner, sampler)  # only now, after DistSamplerSeedHook has set epoch 0
        while len(sampler):
            yield from runner.train_loop.dataloader
        plan = checks.brief(sampler.plan)
        raise ValueError(f"epoch {sampler.epoch} of {plan} is empty; give it samples")

    def _restore(self, runner: Runner, sampler: Sampler) -> None:
        loaded, self._loaded = self._loaded, None
        if not runner.iter:  # load_from without resume takes only the weights
            return
        if loaded is None:
            warn("the checkpoint holds no sampler state, so an epoch runs from its start")
            return
        if isinstance(sampler, PlanBatchSampler) and loaded["seed"] is not None:
            # The runner takes the checkpoint's seed too, but only after building the loader.
            sampler.seed = loaded["seed"]
        sampler.load_state_dict(loaded["sampler"])


def _track(loop: BaseLoop) -> Sampler | None:
    sampler = sampler_of(loop.dataloader)
    if sampler is not None and not isinstance(loop.dataloader, Tracked):
        loop.dataloader = sampler.track(loop.dataloader)
    return sampler


def _begin_evaluation(loop: BaseLoop) -> None:
    if (sampler := _track(loop)) is not None:
        sampler.set_epoch(0)


def _sort_results(loop: BaseLoop) -> None:
    """mmengine takes one result from each rank in turn, and cuts them to the dataset's length."""
    sampler = sampler_of(loop.dataloader)
    if sampler is None or sampler.remaining or sampler.plan == indices(loop.dataloader.dataset):
        return
    for metric in loop.evaluator.metrics:
        metric.results[:] = gather(sampler, metric.results)[1][sampler.rank :: sampler.world_size]


DATA_SAMPLERS.register_module(module=PlanBatchSampler)
HOOKS.register_module(module=SamplerHook)
