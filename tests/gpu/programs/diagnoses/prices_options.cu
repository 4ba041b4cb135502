// Monte Carlo paths of a price and its volatility, advanced day by day, with the payoff summed on the device.
#include <cstdio>

constexpr int PATHS = 1 << 26;

__device__ float noise(unsigned seed) {
    for (int round = 0; round < 12; round++) seed = (seed ^ seed >> 15) * 2246822519u + 1;
    return seed * 0x1p-31f - 1;
}

__global__ void move_volatility(float *volatility, int day) {
    int path = blockIdx.x * blockDim.x + threadIdx.x;
    volatility[path] += 0.1f * (0.02f - volatility[path]) + 0.001f * noise(path * 731 + day);
}

__global__ void move_price(float *returns, const float *volatility, int day) {
    int path = blockIdx.x * blockDim.x + threadIdx.x;
    returns[path] += volatility[path] * noise(path * 977 + day);
}

__global__ void add_payoff(float *payoff, const float *returns) {
    int path = blockIdx.x * blockDim.x + threadIdx.x;
    payoff[path] += fmaxf(expf(returns[path]) - 1, 0);
}

int main() {
    float *arrays[3], first;
    for (float *&array : arrays) cudaMalloc(&array, PATHS * sizeof(float)), cudaMemset(array, 0, PATHS * sizeof(float));
    for (int day = 0; day < 750; day++) {
        move_volatility<<<PATHS / 256, 256>>>(arrays[0], day);
        move_price<<<PATHS / 256, 256>>>(arrays[1], arrays[0], day);
        add_payoff<<<PATHS / 256, 256>>>(arrays[2], arrays[1]);
    }
    cudaError_t error = cudaMemcpy(&first, arrays[2], sizeof first, cudaMemcpyDeviceToHost);
    printf("%g\n", first / 750);
    return error;
}
