// Two independent systems of bodies, each in a stream of its own.
#include <cstdio>

constexpr int N = 32768;

__global__ void accelerate(const float2 *positions, float2 *speeds) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    float2 own = positions[at], speed = speeds[at];
    for (int other = 0; other < N; other++) {
        float x = positions[other].x - own.x, y = positions[other].y - own.y, pull = rsqrtf(x * x + y * y + 1);
        speed.x += x * pull * pull * pull, speed.y += y * pull * pull * pull;
    }
    speeds[at] = speed;
}

__global__ void drift(float2 *positions, const float2 *speeds) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    positions[at].x += speeds[at].x, positions[at].y += speeds[at].y;
}

int main() {
    float2 *bodies;
    cudaStream_t streams[2];
    cudaMalloc(&bodies, 4 * N * sizeof(float2));
    cudaMemset(bodies, 0, 4 * N * sizeof(float2));
    for (auto &stream : streams) cudaStreamCreate(&stream);
    for (int step = 0; step < 200; step++) {
        accelerate<<<N / 128, 128, 0, streams[0]>>>(bodies, bodies + N);
        accelerate<<<N / 128, 128, 0, streams[1]>>>(bodies + 2 * N, bodies + 3 * N);
        drift<<<N / 128, 128, 0, streams[0]>>>(bodies, bodies + N);
        drift<<<N / 128, 128, 0, streams[1]>>>(bodies + 2 * N, bodies + 3 * N);
    }
    printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}
