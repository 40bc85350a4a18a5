from torch.utils.data import SubsetRandomSampler
from transformers import Trainer, TrainerCallback, TrainingArguments

from croupier.frameworks.transformers import PlanMixin
from tests.frameworks.harness import EPOCHS, PLANS
from tests.frameworks.jobs.trial import Model, main


class Filtering(Trainer):
    """Like TRL's trainers, it has arguments of its own, and swaps the dataset for another."""

    def __init__(self, *, keep, train_dataset, **kwargs):
        super().__init__(train_dataset=[train_dataset[index] for index in range(keep)], **kwargs)


class PlanTrainer(PlanMixin, Trainer):
    pass


class PlanFiltering(PlanMixin, Filtering):
    pass


class OwnSampler(PlanMixin, Trainer):
    def _get_train_sampler(self, dataset):
        return SubsetRandomSampler([0, 1])


class NameCheckpoints(TrainerCallback):
    def __init__(self, trial):
        self._trial = trial

    def on_save(self, args, state, control, **kwargs):
        if state.is_world_process_zero and not self._trial.checkpoint.exists():
            self._trial.checkpoint.symlink_to(f"checkpoint-{state.global_step}")


class SaveEarly(TrainerCallback):
    """Saves as `enable_jit_checkpoint` does on a signal: before any later callback has run."""

    def __init__(self, event, trial, trainer):
        def save(args, state, control, **kwargs):
            trainer._save_checkpoint(trainer.model, None)
            NameCheckpoints(trial).on_save(args, state, control)

        setattr(self, event, save)


def train(trial):
    run, options = trial.run, trial.options
    defaults = {
        "use_cpu": True,
        "report_to": "none",
        "disable_tqdm": True,
        "logging_strategy": "no",
        "num_train_epochs": EPOCHS,
        "per_device_train_batch_size": run.batch_size,
        "dataloader_num_workers": run.workers,
        "save_steps": 1,
    }
    common = {
        "model": Model(trial),
        "args": TrainingArguments(str(trial.folder), **defaults | options.get("args", {})),
        "train_dataset": trial.dataset,
        "callbacks": [NameCheckpoints(trial)],
    }
    plan = PLANS[run.plan]
    if options.get("no_mixin"):
        trainer = Trainer(**common)
    elif options.get("own_sampler"):
        trainer = OwnSampler(**common, plan=plan)
    elif keep := options.get("keep"):
        trainer = PlanFiltering(**common, keep=keep, plan=lambda dataset: plan[: len(dataset)])
    else:
        trainer = PlanTrainer(**common, plan=plan)
    if event := options.get("save_at"):
        trainer.callback_handler.callbacks.insert(0, SaveEarly(event, trial, trainer))
    trainer.train(resume_from_checkpoint=trial.resume_from and str(trial.resume_from))


main(train, "transformers_trainer.py")
