// Particles move in a field of force. Each time step allocates its own buffer for the forces.
#include <cstdio>

constexpr int N = 1 << 22;

__global__ void find_forces(const float4 *positions, float4 *forces) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    forces[at] = make_float4(sinf(positions[at].y + at), cosf(positions[at].x), -positions[at].z, 0);
}

__global__ void advance(float4 *positions, const float4 *forces) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    positions[at].x += forces[at].x / 100, positions[at].y += forces[at].y / 100, positions[at].z += forces[at].z / 100;
}

int main() {
    float4 *positions, *forces, first;
    cudaMalloc(&positions, N * sizeof(float4));
    cudaMemset(positions, 0, N * sizeof(float4));
    for (int step = 0; step < 300; step++) {
        cudaMalloc(&forces, N * sizeof(float4));  // cause
        find_forces<<<N / 256, 256>>>(positions, forces);
        advance<<<N / 256, 256>>>(positions, forces);
        cudaFree(forces);  // cause
    }
    cudaMemcpy(&first, positions, sizeof first, cudaMemcpyDeviceToHost);
    printf("%f\n", first.x);
}
