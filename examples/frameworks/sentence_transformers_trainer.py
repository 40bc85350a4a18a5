"""Trains embeddings on two datasets, with negatives from all ranks. Run it again on 1, 2 or 4:

torchrun --nproc-per-node 2 sentence_transformers_trainer.py
"""

from pathlib import Path

import sentence_transformers as st
from datasets import Dataset
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

import croupier as cr
from croupier.frameworks.transformers import PlanMixin


class PlanTrainer(PlanMixin, st.SentenceTransformerTrainer): ...


if __name__ == "__main__":
    sums = [(f"{a} plus {b}", str(a + b)) for a in range(20) for b in range(4)]
    products = [(f"{a} times {b}", str(a * b)) for a in range(2, 10) for b in range(2, 7)]
    datasets = {
        "sums": Dataset.from_list([{"question": q, "answer": a} for q, a in sums]),
        "products": Dataset.from_list([{"query": q, "result": a} for q, a in products]),
    }
    model = st.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")

    orders = [part.shuffle(seed=0) for part in cr.parts([len(sums), len(products)])]
    tasks = [cr.batch_distinct(order, sums + products, 8, drop_last=True) for order in orders]
    trainer = PlanTrainer(
        model=model,
        args=st.SentenceTransformerTrainingArguments(
            "checkpoints", use_cpu=True, num_train_epochs=2, save_steps=10, logging_steps=5
        ),
        train_dataset=datasets,
        loss=MultipleNegativesRankingLoss(model, gather_across_devices=True),
        plan=cr.mix_batches(tasks),
        split=cr.Split(),
    )
    trainer.train(resume_from_checkpoint=any(Path("checkpoints").glob("checkpoint-*")))
