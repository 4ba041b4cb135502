// A solver converges on a coarse mesh, and then asks for a fine one that no GPU can hold.
#include <cstdio>

constexpr size_t CELLS = 1 << 28;

__global__ void relax(float *cells, int colour) {
    size_t at = 2 * (size_t(blockIdx.x) * blockDim.x + threadIdx.x) + colour;
    if (at > 0 && at < CELLS - 1) cells[at] = (cells[at - 1] + cells[at + 1] + 1) / 2;
}

int main() {
    float *coarse, *fine;
    cudaMalloc(&coarse, CELLS * sizeof(float));
    cudaMemset(coarse, 0, CELLS * sizeof(float));
    for (int sweep = 0; sweep < 80; sweep++) {
        relax<<<CELLS / 512, 256>>>(coarse, 0);
        relax<<<CELLS / 512, 256>>>(coarse, 1);
    }
    cudaDeviceSynchronize();
    cudaError_t status = cudaMalloc(&fine, 4096 * CELLS * sizeof(float));  // cause
    printf("%s\n", cudaGetErrorName(status));
    cudaFree(coarse);
}
