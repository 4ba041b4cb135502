// A mesh of many small patches, each with launches of its own in every time step.
#include <cstdio>

constexpr int PATCHES = 40, CELLS = 256;

__global__ void find_fluxes(const float *cells, float *fluxes) { fluxes[threadIdx.x] = cells[threadIdx.x] * 0.5f + 1; }

__global__ void apply_fluxes(float *cells, const float *fluxes) { cells[threadIdx.x] -= fluxes[threadIdx.x] / 100; }

__global__ void exchange_halos(float *cells) { cells[threadIdx.x * CELLS] = cells[threadIdx.x * CELLS + 1]; }

__global__ void limit(float *cells) { cells[blockIdx.x * CELLS + threadIdx.x] *= 0.999f; }

int main() {
    float *cells, *fluxes, first;
    cudaMalloc(&cells, PATCHES * CELLS * sizeof(float));
    cudaMalloc(&fluxes, CELLS * sizeof(float));
    cudaMemset(cells, 0, PATCHES * CELLS * sizeof(float));
    for (int step = 0; step < 500; step++) {
        for (int patch = 0; patch < PATCHES; patch++) {
            find_fluxes<<<1, CELLS>>>(cells + patch * CELLS, fluxes);
            apply_fluxes<<<1, CELLS>>>(cells + patch * CELLS, fluxes);
        }
        exchange_halos<<<1, PATCHES>>>(cells);
        limit<<<PATCHES, CELLS>>>(cells);
    }
    cudaMemcpy(&first, cells, sizeof first, cudaMemcpyDeviceToHost);
    printf("%f\n", first);
}
