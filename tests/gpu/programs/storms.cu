// The worst cases for a tracer: kernels that do next to nothing. Each function returns CUDA's error code.
#include <chrono>

static __global__ void bump(float *values) { values[threadIdx.x] += 1; }

static cudaStream_t stream;
static float *values;
static cudaGraphExec_t graph;

// The time to reach a value depends on where it lies in the GPU's cache, so the kernels take turns among many.
constexpr int PLACES = 200, STRIDE = 1056;
static int place;

static void launch() { bump<<<1, 32, 0, stream>>>(values + (place = (place + 1) % PLACES) * STRIDE); }

extern "C" int prepare(int nodes) {
    cudaGraph_t captured;
    cudaMalloc(&values, PLACES * STRIDE * sizeof(float));
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    launch();
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    while (nodes--) launch();
    cudaStreamEndCapture(stream, &captured);
    return cudaGraphInstantiate(&graph, captured);
}

extern "C" int launches(int count) {
    while (count--) launch();
    return cudaStreamSynchronize(stream);
}

extern "C" int timed_launches(int count, long *each_ns) {
    for (int number = 0; number < count; number++) {
        auto before = std::chrono::steady_clock::now();
        launch();
        each_ns[number] = std::chrono::nanoseconds(std::chrono::steady_clock::now() - before).count();
    }
    return cudaStreamSynchronize(stream);
}

extern "C" int replays(int count) {
    while (count--) cudaGraphLaunch(graph, stream);
    return cudaStreamSynchronize(stream);
}
