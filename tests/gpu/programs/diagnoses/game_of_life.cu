// Each replay of a graph advances a large board by two generations.
#include <cstdio>

constexpr int N = 16384;

__global__ void generation(const char *from, char *to) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y, alive = 0;
    for (int near = 0; near < 9; near++) alive += from[(y + near / 3 - 1 & N - 1) * N + (x + near % 3 - 1 & N - 1)];
    to[y * N + x] = alive == 3 || (alive == 4 && from[y * N + x]);
}

int main() {
    char *even, *odd;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t both;
    cudaMalloc(&even, N * N);
    cudaMalloc(&odd, N * N);
    cudaMemset(even, 1, N * N);
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    generation<<<dim3(N / 256, N), 256, 0, stream>>>(even, odd);
    generation<<<dim3(N / 256, N), 256, 0, stream>>>(odd, even);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&both, graph);
    for (int step = 0; step < 120; step++) cudaGraphLaunch(both, stream);
    printf("%s\n", cudaGetErrorName(cudaStreamSynchronize(stream)));
}
