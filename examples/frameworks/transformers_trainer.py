"""Trains a small language model without padding. Stop it, and run it again on any number of ranks:

torchrun --nproc-per-node 2 transformers_trainer.py
"""

from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import croupier as cr
from croupier.frameworks.torch import collate_packed
from croupier.frameworks.transformers import PlanMixin


class PlanTrainer(PlanMixin, Trainer): ...


if __name__ == "__main__":
    torch.manual_seed(0)
    lengths = torch.randint(4, 28, (100,))
    dataset = [{"input_ids": torch.randint(32, (length,))} for length in lengths]
    config = LlamaConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        use_cache=False,
    )

    trainer = PlanTrainer(
        model=LlamaForCausalLM(config),
        args=TrainingArguments(
            "checkpoints",
            use_cpu=True,
            num_train_epochs=2,
            save_steps=5,
            dataloader_num_workers=2,
            report_to="none",
        ),
        train_dataset=dataset,
        data_collator=collate_packed,
        plan=cr.indices(dataset).shuffle(seed=0).batch(8),
        split=cr.Split(lengths, budget=48),
    )
    trainer.train(resume_from_checkpoint=any(Path("checkpoints").glob("checkpoint-*")))
