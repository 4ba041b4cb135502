"""Power iteration on a large matrix in CuPy."""

import cupy as cp

matrix, vectors = cp.full((16384, 16384), 0.001, cp.float32), cp.ones((16384, 256), cp.float32)
for _ in range(600):
    vectors = matrix @ vectors
    vectors /= vectors.max(0)
print(vectors[0, 0])
