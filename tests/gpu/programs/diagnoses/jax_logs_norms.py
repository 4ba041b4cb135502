"""JAX trains a deep perceptron, and turns the norm of each layer's gradient into a Python number."""

import jax
import jax.numpy as jnp

weights = list(jax.random.normal(jax.random.key(0), (24, 256, 256)) / 16)
batch = jnp.ones((256, 256))


def loss_of(weights):
    x = batch
    for layer in weights:
        x = jnp.tanh(x @ layer)
    return x.var()


@jax.jit
def update(weights):
    gradients = jax.grad(loss_of)(weights)
    return [it - 0.01 * gradient for it, gradient in zip(weights, gradients)], list(map(jnp.linalg.norm, gradients))


history = []
for _ in range(300):
    weights, norms = update(weights)
    history.append([float(it) for it in norms])  # cause
print(history[-1])
