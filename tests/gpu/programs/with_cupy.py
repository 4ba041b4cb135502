"""Launches a CuPy kernel named `add_one` 20 times."""

import cupy

add_one = cupy.RawKernel('extern "C" __global__ void add_one(float *x) { x[threadIdx.x] += 1; }', "add_one")
values = cupy.zeros(128, dtype=cupy.float32)
for _ in range(20):
    add_one((1,), (128,), (values,))  # launch
assert (values.get() == 20).all()
