"""Langevin dynamics of a few particles in JAX, one operation at a time and without jit."""

import jax.numpy as jnp

positions, speeds, friction, period = jnp.linspace(-2, 2, 64), jnp.zeros(64), jnp.full(64, 0.99), jnp.full(64, 0.01)
for _ in range(7000):
    force = positions - positions * positions * positions
    kick = jnp.sin(jnp.exp(jnp.cos(speeds)))
    speeds = speeds * friction + (force + kick) * period
    positions = positions + speeds * period
print(positions[0])
