"""Steepest descent in CuPy, with the step length and the largest error worked out in Python floats."""

import cupy as cp

weights, solution, errors = cp.linspace(1, 1e4, 20_000), cp.zeros(20_000), []
for _ in range(12000):
    residual = 1 - weights * solution
    squares = residual * residual
    length = float(squares.sum()) / float((weights * squares).sum())  # cause
    solution += length * residual
    errors.append(float(squares.max()))  # cause
print(errors[-1])
