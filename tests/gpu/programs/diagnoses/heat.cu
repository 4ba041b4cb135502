// Heat spreads over a plate with a hot edge. Every 100 time steps, the temperature of one cell is printed. Usage: heat [STEPS]
#include <cstdio>
#include <cstdlib>
#include <utility>

constexpr int N = 8192;

__global__ void heat_edge(float *plate) { plate[blockIdx.x * blockDim.x + threadIdx.x] = 100; }

__global__ void diffuse(const float *from, float *to) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, at = y * N + x;
    if (x > 0 && y > 0 && x < N - 1 && y < N - 1) to[at] = (from[at - 1] + from[at + 1] + from[at - N] + from[at + N]) / 4;
}

int main(int count, char **arguments) {
    float *now, *next, probe;
    for (float **plate : {&now, &next}) {
        cudaMalloc(plate, sizeof(float) * N * N);
        cudaMemset(*plate, 0, sizeof(float) * N * N);
    }
    for (int step = 1; step <= (count > 1 ? atoi(arguments[1]) : 1000); step++) {
        heat_edge<<<N / 256, 256>>>(now);
        diffuse<<<dim3(N / 32, N / 8), dim3(32, 8)>>>(now, next);
        std::swap(now, next);
        if (step % 100 == 0) {
            cudaMemcpy(&probe, now + 5 * N + N / 2, sizeof probe, cudaMemcpyDeviceToHost);
            printf("%d %f\n", step, probe);
        }
    }
}
