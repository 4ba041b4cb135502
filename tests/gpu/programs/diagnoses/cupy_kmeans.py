"""k-means in CuPy, which asks about each cluster whether it is empty."""

import cupy as cp

points = cp.random.random((100_000, 16), dtype=cp.float32)
centres = points[:48].copy()
for _ in range(400):
    nearest = ((centres**2).sum(1) - 2 * points @ centres.T).argmin(1)
    members = (nearest[:, None] == cp.arange(48)).astype(cp.float32)
    sizes, sums = members.sum(0), members.T @ points
    for cluster in range(48):
        if sizes[cluster] == 0:  # cause
            sums[cluster], sizes[cluster] = points[cluster], 1
    centres = sums / sizes[:, None]
print(centres.sum())
