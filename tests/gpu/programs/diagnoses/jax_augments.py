"""JAX trains a classifier on batches that NumPy draws and augments in the loop."""

import jax
import jax.numpy as jnp
import numpy as np

generator = np.random.default_rng(0)


def next_batch():
    return np.roll(generator.normal(size=(512, 3072)), 3, axis=1).astype(np.float32)  # cause


@jax.jit
def update(weights, images):
    gradient = jax.grad(lambda it: -jax.nn.log_softmax(images @ it)[:, 0].mean())(weights)
    return weights - 0.1 * gradient


weights = jnp.zeros((3072, 10))
for _ in range(150):
    weights = update(weights, next_batch())
print(weights[0, 0])
