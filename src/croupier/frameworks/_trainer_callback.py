"""Saving and resuming the sampler with a `Trainer`'s checkpoints."""

from typing import Any

from transformers import (
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from transformers.trainer_callback import ExportableState

from croupier._base.errors import StateError
from croupier.frameworks._loaders import length_in, require_length
from croupier.frameworks._updates import CALLBACK, START_OVER, Updates, saved_in
from croupier.sampler.sampler import Sampler, progress_of
from croupier.sampler.tracking import Tracked


class CroupierCallback(TrainerCallback, ExportableState):
    """Keeps the sampler's state in `trainer_state.json`, under the name of this class."""

    def __init__(self, **stored: Any) -> None:
        """The Trainer may build it again from the `args` in a checkpoint, where 0.2 had some."""
        self._saved: dict[str, Any] = {}
        self._length = 0

    def state(self) -> dict[str, Any]:
        return {"args": {}, "attributes": {}, **self._saved}

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        loader, accumulation = kwargs["train_dataloader"], args.gradient_accumulation_steps
        state.stateful_callbacks.setdefault(CALLBACK, {})  # type: ignore[union-attr]
        if isinstance(loader, Updates):
            self._saved = loader.save()
            return
        self._length = len(loader)
        # This is all that the Trainer knows of where it stands.
        epoch, updates = divmod(state.global_step, max(-(-self._length // accumulation), 1))
        if epoch + 1 < state.num_train_epochs:  # better now than after an epoch of training
            self._require_length(loader, epoch + 1)
        if state.global_step and not args.ignore_data_skip:
            self._restore(loader.sampler, saved_in(state), args, (epoch, updates * accumulation))

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if not isinstance(loader := kwargs["train_dataloader"], Updates):
            self._require_length(loader, loader.sampler.epoch)

    def on_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """Not at the step's end, where an earlier callback may already have saved."""
        if isinstance(loader := kwargs["train_dataloader"], Updates):
            self._saved = loader.save()
        else:
            per_update = _per_update(loader.sampler, args)
            self._saved = {"sampler": loader.state_dict(), "per_update": per_update}

    def _require_length(self, loader: Tracked[Any], epoch: int) -> None:
        length, otherwise = length_in(loader, epoch), "pass a split, under which they may differ"
        require_length("the Trainer", self._length, epoch, length, otherwise=otherwise)

    def _restore(
        self,
        sampler: Sampler,
        saved: dict[str, Any],
        args: TrainingArguments,
        assumed: tuple[int, int],
    ) -> None:
        sampler.load_state_dict(saved["sampler"])
        self._saved = {key: saved[key] for key in ("sampler", "per_update")}  # for an early save
        epoch, left = sampler.epoch, sampler.remaining
        actual = (epoch, len(sampler) - left) if left else (epoch + 1, 0)
        if actual != assumed:
            before, now = saved["per_update"], _per_update(sampler, args)
            remedy = (
                f"an update took {before} of the plan's items and now takes {now}, so make ranks × "
                f"gradient_accumulation_steps (× the batch size, for an Order) {before} again"
                if before != now
                else "resume on as many ranks as before, unless an epoch was once cut or restarted"
            )
            raise StateError(
                f"the checkpoint is at batch {actual[1]} of epoch {actual[0]}, but the Trainer "
                f"would carry on at batch {assumed[1]} of epoch {assumed[0]}; {remedy}; "
                f"or {START_OVER}"
            )


def _per_update(sampler: Sampler, args: TrainingArguments) -> int:
    per_step = progress_of(sampler).layout.items_per_step(sampler.world_size)
    return per_step * args.gradient_accumulation_steps
