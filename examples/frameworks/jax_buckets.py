"""Fits a linear model to sequences of many lengths, and compiles once for each of four shapes:

python jax_buckets.py
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

import croupier as cr

TOKENS = 1024  # in a step of the whole job, with the padding
compiled = []


@jax.jit
def train_step(weights, inputs, scale):
    compiled.append(inputs.shape)  # Python runs this line only for a new shape

    def loss(weights):  # padding is zeros, and adds nothing
        return jnp.sum((inputs @ weights - inputs @ jnp.arange(1.0, 5)) ** 2) * scale

    return weights - 0.1 * jax.grad(loss)(weights)


rng = np.random.default_rng(0)
lengths = rng.geometric(1 / 20, size=500)
dataset = [rng.normal(size=(length, 4)) for length in lengths]

edges = cr.bucket_edges(lengths, 4, multiple=8)
padded = edges[np.searchsorted(edges, lengths)]
sizes = {edge: TOKENS // edge for edge in edges.tolist()}
plan = cr.batch_by_group(cr.indices(dataset).shuffle(seed=0), padded, sizes)
sampler = cr.Sampler(
    plan, split=cr.Split(), rank=jax.process_index(), world_size=jax.process_count()
)

weights = jnp.zeros(4)
for _ in sampler.epochs(2):
    for batch in sampler.track(sampler):
        edge = padded[batch[0]]
        inputs = np.zeros((math.ceil(sizes[edge] / sampler.world_size), edge, 4), np.float32)
        for row, index in enumerate(batch):  # a bucket's last batch leaves rows empty
            inputs[row, : lengths[index]] = dataset[index]
        weights = train_step(weights, inputs, *sampler.loss_scales(lengths))

print(f"{len(set(lengths))} lengths, {len(compiled)} compilations: {compiled}")
