// Each frame of a video is copied from ordinary host memory, filtered, and copied back.
#include <cstdio>
#include <vector>

constexpr int N = 3840 * 2160;

__global__ void blur(const float *from, float *to) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    to[at] = (from[max(at - 1, 0)] + from[at] + from[min(at + 1, N - 1)]) / 3;
}

__global__ void brighten(float *pixels) { pixels[blockIdx.x * blockDim.x + threadIdx.x] += 0.1f; }

int main() {
    std::vector<float> frame(N);
    float *raw, *filtered;
    cudaMalloc(&raw, N * sizeof(float));
    cudaMalloc(&filtered, N * sizeof(float));
    for (int number = 0; number < 90; number++) {
        cudaMemcpy(raw, frame.data(), N * sizeof(float), cudaMemcpyHostToDevice);  // cause
        blur<<<N / 256, 256>>>(raw, filtered);
        brighten<<<N / 256, 256>>>(filtered);
        cudaMemcpy(frame.data(), filtered, N * sizeof(float), cudaMemcpyDeviceToHost);  // cause
    }
    printf("%f\n", frame[0]);
}
