"""A batch sampler and a hook for mmengine's `Runner`. Tested with mmengine 0.10.7.

Importing this module registers both, under their names here.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, repeat
from typing import Any, NoReturn

from mmengine.dataset import DefaultSampler, InfiniteSampler
from mmengine.hooks import Hook, ParamSchedulerHook
from mmengine.registry import DATA_SAMPLERS, FUNCTIONS, HOOKS
from mmengine.runner import BaseLoop, IterBasedTrainLoop, Runner

from croupier._base import checks
from croupier._base.errors import StateError
from croupier.frameworks._loaders import repeats_in, rewound, sampler_of
from croupier.frameworks._torch_loader import options_of
from croupier.frameworks.torch import Loader, gather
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
        self._loader: Tracked[Any] | None = None
        self._loaded: dict[str, Any] | None = None
        self._saved_info: dict[str, Any] = {}  # the runner's, in the checkpoint
        self._settled = (0, 0), 0  # the place and the iterations after the last update
        self._counted: AnyPlan | None = None  # the plan that max_iters is of

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if (loader := self._loader) is None:
            return
        state = loader.state_dict()
        if _is_accumulating(runner):
            state, checkpoint["meta"]["iter"] = rewound(loader, self._settled[0]), self._settled[1]
        checkpoint[_KEY] = {"sampler": state, "seed": getattr(loader.sampler, "seed", None)}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._loaded = checkpoint.get(_KEY)
        self._saved_info = checkpoint.get("message_hub", {}).get("runtime_info", {})

    def before_train(self, runner: Runner) -> None:
        loop, self._counted = runner.train_loop, None
        if (sampler := sampler_of(loop.dataloader)) is None:
            return
        if not (runner.iter or getattr(runner, "_resume", False)):  # load_from takes only weights
            self._loaded = None
        elif self._loaded and self._loaded.get("seed") is not None:
            # The runner takes the checkpoint's seed too, but only after building the loader.
            sampler.seed = self._loaded["seed"]  # type: ignore[attr-defined]
        elif self._loader is loop.dataloader:  # train() again, to go on
            self._loaded = self._loaded or {"sampler": sampler.state_dict()}
        elif runner.iter and not self._loaded and self._saved_info.get("epoch") == runner.epoch:
            raise StateError(
                "the checkpoint is from within an epoch and holds no sampler state, so samples "
                "would come twice; resume from an epoch's end, or take only its weights"
            )
        self._loader = _track(loop)
        if isinstance(loop, IterBasedTrainLoop):
            loop.dataloader_iterator = _endless(runner, loop.dataloader)
        for hook in runner.hooks if self._loaded else ():
            if isinstance(hook, ParamSchedulerHook):
                hook.after_train_iter = partial(_step_unless_ahead, hook.after_train_iter)
        wrappers = getattr(runner.optim_wrapper, "optim_wrappers", {"": runner.optim_wrapper})
        for wrapper in wrappers.values():
            if hasattr(wrapper, "scale_loss"):
                wrapper.scale_loss = partial(_weighed, loop.dataloader, wrapper.scale_loss)

    def before_train_epoch(self, runner: Runner) -> None:
        """It restores the place only now, after `DistSamplerSeedHook` has set the epoch."""
        if (loader := self._loader) is None:
            return
        loaded, self._loaded = self._loaded, None
        if loaded:
            loader.load_state_dict(loaded["sampler"])
        if loaded or not _is_accumulating(runner):
            self._settled = loader.cursor.place, runner.iter
        while loaded and loader.sampler.epoch < runner.epoch:  # an accumulation spanned its end
            loader.set_epoch(loader.sampler.epoch)
            for batch in loader:
                runner.model.train()
                runner.train_loop.run_iter(0, batch)
            loader.set_epoch(loader.sampler.epoch + 1)
        if not isinstance(runner.train_loop, IterBasedTrainLoop):
            loader.set_epoch(runner.epoch)

    def before_train_iter(self, runner: Runner, batch_idx: int, **batch: Any) -> None:
        if (loader := self._loader) is not None and self._counted != loader.sampler.plan:
            self._counted = loader.sampler.plan
            if not isinstance(runner.train_loop, IterBasedTrainLoop):
                _count_iterations(runner, loader, self._saved_info.get("max_iters"))

    def after_train_iter(self, runner: Runner, batch_idx: int, **batch: Any) -> None:
        if self._loader is not None and not _is_accumulating(runner):
            self._settled = self._loader.cursor.place, runner.iter + 1

    def before_val_epoch(self, runner: Runner) -> None:
        _begin_evaluation(runner.val_loop)

    def before_test_epoch(self, runner: Runner) -> None:
        _begin_evaluation(runner.test_loop)

    def after_val_iter(self, runner: Runner, batch_idx: int, **batch: Any) -> None:
        _sort_results(runner.val_loop)

    def after_test_iter(self, runner: Runner, batch_idx: int, **batch: Any) -> None:
        _sort_results(runner.test_loop)


class _InPlace(Tracked[Any]):
    """Takes the place of a loop's loader. A hook that changes the dataset, as mmdet's switch of
    pipelines does, restarts persistent workers through these two names."""

    persistent_workers = True

    def _restart(self, _: None) -> None:
        if isinstance(self._loader, Loader):
            self._loader.restart_workers()
        else:
            vars(self._loader)["_iterator"] = None

    _iterator = property(fset=_restart)


def _track(loop: BaseLoop) -> Any:
    loader = loop.dataloader
    if (sampler := sampler_of(loader)) is None:
        return None
    if isinstance(sampler, PlanBatchSampler) and not isinstance(loader, Tracked):
        loader = Loader(loader.dataset, sampler, seed=sampler.seed, **options_of(loader))
    loop.dataloader = loader if isinstance(loader, _InPlace) else _InPlace(sampler, loader)
    return loop.dataloader


def _endless(runner: Runner, loader: Tracked[Any]) -> Iterator[Any]:
    yield from repeat(None, runner.iter)  # the loop throws away one batch for each past step
    while len(loader):
        yield from loader
    plan = checks.brief(loader.sampler.plan)
    raise ValueError(f"epoch {loader.sampler.epoch} of {plan} is empty; give it samples")


def _weighed(loader: Tracked[Any], scale_loss: Any, loss: Any) -> Any:
    return scale_loss(loss * 0 if all(repeats_in(loader, 0)) else loss)


def _by_iteration(runner: Runner) -> list[Any]:
    schedulers = runner.param_schedulers or []
    every = chain(*schedulers.values()) if isinstance(schedulers, dict) else schedulers
    return [each for each in every if not each.by_epoch]


def _step_unless_ahead(step: Any, runner: Runner, **batch: Any) -> None:
    """A checkpoint's schedules have already counted the iterations since its last update."""
    if all(each._global_step <= runner.iter for each in _by_iteration(runner)):
        step(runner, **batch)


def _is_accumulating(runner: Runner) -> bool:
    wrapper = runner.optim_wrapper
    return getattr(wrapper, "_accumulative_counts", 1) > 1 and not wrapper.should_update()


def _count_iterations(runner: Runner, loader: Tracked[Any], saved: int | None) -> None:
    """The epoch loop takes every epoch to be as long as the first, on these ranks."""
    later = range(loader.sampler.epoch + 1, runner.max_epochs)
    left = loader.left + sum(map(loader.length_in, later))
    if (count := runner.iter + 1 + left) == runner.max_iters:
        return
    for each in _by_iteration(runner):
        if each.end in {runner.max_iters, saved} - {count}:
            raise ValueError(
                f"the run has {count:,} iterations, but its {type(each).__name__} ends after "
                f"{each.end:,}; use the iteration loop, or give it by_epoch=False and end={count} "
                "and keep the number of ranks"
            )
    runner.train_loop._max_iters = count
    runner.message_hub.update_info("max_iters", count)
    runner.optim_wrapper.initialize_count_status(runner.model, runner.iter, count)


def _begin_evaluation(loop: BaseLoop) -> None:
    if (loader := _track(loop)) is not None:
        loader.set_epoch(0)


def _sort_results(loop: BaseLoop) -> None:
    """mmengine takes one result from each rank in turn, and cuts them to the dataset's length."""
    sampler = sampler_of(loop.dataloader)
    if sampler is None or sampler.remaining or sampler.plan == indices(loop.dataloader.dataset):
        return
    for metric in loop.evaluator.metrics:
        metric.results[:] = gather(sampler, metric.results)[1][sampler.rank :: sampler.world_size]


DATA_SAMPLERS.register_module(module=PlanBatchSampler)
HOOKS.register_module(module=SamplerHook)
