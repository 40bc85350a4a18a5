"""Fits a linear model with one compiled shape. Stop it at any time, and run it again:

python jax_loop.py
"""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import croupier as cr

BATCH_SIZE = 8


@jax.jit
def train_step(weights, inputs, targets, is_real):
    def loss(weights):
        errors = (inputs @ weights - targets) ** 2
        return jnp.sum(errors * is_real) / jnp.maximum(is_real.sum(), 1)

    return weights - 0.1 * jax.grad(loss)(weights)


inputs = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)
targets = inputs @ np.float32([1, 2, 3, 4])
weights = jnp.zeros(4)

sampler = cr.Sampler(
    cr.indices(len(inputs)).shuffle(seed=0),
    batch_size=BATCH_SIZE,
    rank=jax.process_index(),
    world_size=jax.process_count(),
    remainder="pad",
)

checkpoint = Path("checkpoint.json")
if checkpoint.exists():
    saved = json.loads(checkpoint.read_text())
    weights = jnp.array(saved["weights"])
    sampler.load_state_dict(saved["sampler"])

for epoch in sampler.epochs(3):
    for batch in sampler:
        repeats = 0 if sampler.remaining else sampler.padding  # they end the last step
        is_real = np.arange(BATCH_SIZE) < BATCH_SIZE - repeats
        weights = train_step(weights, inputs[batch], targets[batch], is_real)
        state = {"weights": weights.tolist(), "sampler": sampler.state_dict()}
        checkpoint.write_text(json.dumps(state))
    print(f"epoch {epoch}: weights {np.round(weights, 3)}")
