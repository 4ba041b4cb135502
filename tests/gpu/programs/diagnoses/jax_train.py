"""A wide perceptron in JAX, with its batch on the device."""

import jax
import jax.numpy as jnp
import optax

keys = jax.random.split(jax.random.key(0), 5)
weights = [jax.random.normal(key, (4096, 4096)) / 64 for key in keys[1:]]
batch, optimizer = jax.random.normal(keys[0], (16384, 4096)), optax.adam(1e-4)


def loss_of(weights, x):
    for layer in weights:
        x = jnp.tanh(x @ layer)
    return jnp.mean(x**2)


@jax.jit
def update(weights, state, x):
    loss, gradients = jax.value_and_grad(loss_of)(weights, x)
    changes, state = optimizer.update(gradients, state)
    return optax.apply_updates(weights, changes), state, loss


state = optimizer.init(weights)
for _ in range(300):
    weights, state, loss = update(weights, state, batch)
print(loss)
