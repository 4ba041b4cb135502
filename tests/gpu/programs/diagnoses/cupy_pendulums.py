"""The midpoint method for a few hundred pendulums, in CuPy."""

import cupy as cp


def rates(angles, speeds):
    return speeds, cp.sin(angles) * -9.8 - speeds * 0.1


angles, speeds = cp.ones(500), cp.zeros(500)
for _ in range(6000):
    turn, push = rates(angles, speeds)
    turn, push = rates(angles + turn * 0.005, speeds + push * 0.005)
    angles, speeds = angles + turn * 0.01, speeds + push * 0.01
print(angles[0])
