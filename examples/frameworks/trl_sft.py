"""Fine-tunes in steps of 16 samples, and later of 32. Run it again on any number of ranks:

torchrun --nproc-per-node 2 trl_sft.py
"""

from pathlib import Path

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

import croupier as cr
from croupier.frameworks.transformers import PlanMixin


class PlanTrainer(PlanMixin, SFTTrainer): ...


if __name__ == "__main__":
    texts = [" ".join(map(str, range(start, start + 2 + start % 9))) for start in range(200)]
    order = cr.indices(texts).shuffle(seed=0)

    trainer = PlanTrainer(
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        args=SFTConfig("checkpoints", use_cpu=True, bf16=False, max_steps=10, save_steps=5),
        train_dataset=Dataset.from_dict({"text": texts}),
        plan=order.batch(16).then(order.batch(32), at=4),
        split=lambda rows: cr.Split(list(map(len, rows["input_ids"])), padded=True, budget=256),
    )
    trainer.train(resume_from_checkpoint=any(Path("checkpoints").glob("checkpoint-*")))
