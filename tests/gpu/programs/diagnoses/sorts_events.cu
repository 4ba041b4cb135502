// A field relaxes on the device, and the host sorts a long list of events to choose each next time step.
#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

constexpr int CELLS = 1 << 24;

__global__ void relax(float *field, float period) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    field[cell] += period * (sinf(cell) - field[cell]);
}

__global__ void clip(float *field) {
    int cell = blockIdx.x * blockDim.x + threadIdx.x;
    field[cell] = fminf(field[cell], 0.9f);
}

int main() {
    float *field;
    cudaMalloc(&field, CELLS * sizeof(float));
    cudaMemset(field, 0, CELLS * sizeof(float));
    std::mt19937 random;
    std::vector<unsigned> events(100000);
    for (int step = 0; step < 80; step++) {
        std::generate(events.begin(), events.end(), std::ref(random));
        std::sort(events.begin(), events.end());
        relax<<<CELLS / 256, 256>>>(field, events[1000] * 0x1p-32f);
        clip<<<CELLS / 256, 256>>>(field);
    }
    return cudaDeviceSynchronize();
}
