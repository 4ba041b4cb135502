"""JAX fits a line, with a learning rate that is a static argument and decays in stages."""

import functools

import jax
import jax.numpy as jnp


@functools.partial(jax.jit, static_argnames="rate")
def update(slopes, inputs, rate):
    return slopes - rate * jax.grad(lambda it: (((inputs * it).sum(1) - 1) ** 2).mean())(slopes)


slopes, inputs = jnp.zeros(512), jnp.ones((262144, 512))
for step in range(120):
    slopes = update(slopes, inputs, 0.001 / 2 ** (step // 20))  # cause
print(slopes[0])
