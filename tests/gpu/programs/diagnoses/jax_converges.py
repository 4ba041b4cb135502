"""A Jacobi solver in JAX, whose Python loop looks at four statistics after each sweep."""

import jax
import jax.numpy as jnp


@jax.jit
def sweep(grid):
    inner = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4
    change = inner - grid[1:-1, 1:-1]
    return grid.at[1:-1, 1:-1].set(inner), (abs(change).max(), (change**2).sum(), inner.mean(), inner.min())


grid, history = jnp.zeros((1024, 1024)).at[0].set(1), []
for _ in range(2000):
    grid, statistics = sweep(grid)
    history.append([it.item() for it in statistics])  # cause
print(history[-1])
