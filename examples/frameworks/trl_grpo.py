"""Runs GRPO with easy prompts twice as often as hard ones. Run it again on 1, 2 or 4 ranks:

torchrun --nproc-per-node 2 trl_grpo.py
"""

import os
from pathlib import Path

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

import croupier as cr
from croupier.frameworks.trl import GRPOPlanMixin


class PlanTrainer(GRPOPlanMixin, GRPOTrainer): ...


def is_right(completions, answer, **kwargs):
    return [float(right in text.split()) for text, right in zip(completions, answer, strict=True)]


if __name__ == "__main__":
    rows = [{"prompt": f"{number} + 1 =", "answer": str(number + 1)} for number in range(60)]
    easy, hard = (part.shuffle(seed=0) for part in cr.parts([20, 40]))

    trainer = PlanTrainer(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        reward_funcs=is_right,
        args=GRPOConfig(
            "checkpoints",
            use_cpu=True,
            bf16=False,
            num_generations=4,
            per_device_train_batch_size=16 // int(os.environ.get("WORLD_SIZE", 1)),
            max_completion_length=4,
            max_steps=6,
            save_steps=3,
        ),
        train_dataset=Dataset.from_list(rows),
        plan=cr.mix([easy, hard], [2, 1]),
    )
    trainer.train(resume_from_checkpoint=any(Path("checkpoints").glob("checkpoint-*")))
