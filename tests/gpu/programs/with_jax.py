"""Calls a compiled JAX function 20 times."""

import jax
import jax.numpy as jnp

layer = jax.jit(lambda values: jnp.tanh(values @ values).sum(axis=0) + values)
values = jnp.eye(256)
for _ in range(20):
    values = layer(values)  # launch
assert values.block_until_ready().device.platform == "gpu"
