"""Work before, under and after JAX's profiler, which ends by finalising CUPTI. Usage: jax_profiler.py FOLDER"""

import sys

import jax

values = jax.numpy.zeros(8)


def work():
    for _ in range(2000):
        jax.numpy.cos(values).block_until_ready()


work()
with jax.profiler.trace(sys.argv[1]):
    work()
work()
