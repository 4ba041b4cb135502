// Each round of a search takes a new buffer for its candidates, and waits for their scores. It never frees one.
#include <cstdio>

constexpr int N = 1 << 22;

__global__ void propose(float *candidates, int round) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    candidates[at] = sinf(at + round);
}

__global__ void score(float *candidates) {
    float &value = candidates[blockIdx.x * blockDim.x + threadIdx.x];
    for (int pass = 0; pass < 1000; pass++) value = cosf(value);
}

int main() {
    for (int round = 0; round < 100; round++) {
        float *candidates, first;
        cudaMalloc(&candidates, N * sizeof(float));  // cause
        propose<<<N / 256, 256>>>(candidates, round);
        score<<<N / 256, 256>>>(candidates);
        cudaMemcpy(&first, candidates, sizeof first, cudaMemcpyDeviceToHost);
        printf("%f\n", first);
    }
}
