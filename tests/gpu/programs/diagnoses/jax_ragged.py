"""JAX scores batches that are not padded to one length."""

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def score(series):
    centred = series - series.mean(axis=1, keepdims=True)
    return jax.nn.logsumexp(jnp.cumsum(centred, axis=1), axis=1).mean()


generator, scores = np.random.default_rng(0), []
for number in range(80):
    series = generator.random((256, 1000 + 7 * (number // 10)), np.float32)
    scores.append(float(score(series)))  # cause
print(sum(scores))
