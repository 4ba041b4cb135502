// Small programs that a profiler easily gets wrong. Usage: faults NAME
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include "common.cuh"

__device__ void spin_for(int microseconds) {
    for (long long end = nanoseconds() + 1000LL * microseconds; nanoseconds() < end;) {}
}

extern "C" __global__ void work(int microseconds) { spin_for(microseconds); }
extern "C" __global__ void consume() { spin_for(2); }
extern "C" __global__ void __cluster_dims__(4, 1, 1) clustered() {}

extern "C" __global__ void iterate(cudaGraphConditionalHandle handle, int *turns) {
    spin_for(500);
    cudaGraphSetConditional(handle, ++*turns % 6 != 0);
}

template <class T> struct Box {};
template <int N> struct Boxes { using type = Box<typename Boxes<N - 1>::type>; };
template <> struct Boxes<0> { using type = float; };
template <class T> __global__ void nested() {}

void launch(cudaStream_t stream, int count) {
    while (count--) work<<<1, 1, 0, stream>>>(2);  // launch
}

// Each kernel has a module of its own, which is unloaded before the next is loaded.
void unload() {
    cudaStream_t stream = new_stream();
    for (int number = 0; number < 60; number++) {
        std::string name = "jit" + std::to_string(number);
        std::string ptx = ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry " + name + "() { ret; }\n";
        CUmodule module;
        CUfunction function;
        CHECK(cuModuleLoadData(&module, ptx.c_str()));
        CHECK(cuModuleGetFunction(&function, module, name.c_str()));
        CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
        CHECK(cudaStreamSynchronize(stream));
        CHECK(cuModuleUnload(module));
    }
}

void exit_at_once() {
    launch(new_stream(), 40);
    CHECK(cudaDeviceSynchronize());
    _exit(0);
}

// Four replays of a graph whose conditional node runs `iterate` six times.
void replay_loop(bool has_first_node, int kernels_between) {
    cudaStream_t stream = new_stream();
    int *turns = (int *)device_memory(sizeof(int));
    CHECK(cudaMemset(turns, 0, sizeof(int)));
    CHECK(cudaDeviceSynchronize());
    cudaGraph_t graph;
    cudaGraphNode_t first, node;
    CHECK(cudaGraphCreate(&graph, 0));
    if (has_first_node) {
        int microseconds = 2;
        void *arguments[] = {&microseconds};
        cudaKernelNodeParams kernel = {(void *)work, dim3(1), dim3(1), 0, arguments};
        CHECK(cudaGraphAddKernelNode(&first, graph, nullptr, 0, &kernel));
    }
    cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
    CHECK(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
    loop.conditional.type = cudaGraphCondTypeWhile;
    loop.conditional.size = 1;
#if CUDART_VERSION >= 13000
    CHECK(cudaGraphAddNode(&node, graph, has_first_node ? &first : nullptr, nullptr, has_first_node, &loop));
#else
    CHECK(cudaGraphAddNode(&node, graph, has_first_node ? &first : nullptr, has_first_node, &loop));
#endif
    cudaGraph_t body = loop.conditional.phGraph_out[0];
    CHECK(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeRelaxed));
    iterate<<<1, 1, 0, stream>>>(loop.conditional.handle, turns);
    CHECK(cudaStreamEndCapture(stream, nullptr));
    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph));
    for (int replay = 0; replay < 4; replay++) {
        launch(stream, kernels_between);
        CHECK(cudaGraphLaunch(executable, stream));
    }
}

void batch() {
    cudaStream_t stream = new_stream();
    void *to[5], *from[5];
    size_t sizes[5], first = 0;
    for (int copy = 0; copy < 5; copy++) {
        to[copy] = device_memory(sizes[copy] = 512 * KIB);
        CHECK(cudaMallocHost(from + copy, sizes[copy]));
    }
    cudaMemcpyAttributes attributes = {cudaMemcpySrcAccessOrderStream};
#if CUDART_VERSION >= 13000
    CHECK(cudaMemcpyBatchAsync(to, (const void **)from, sizes, 5, &attributes, &first, 1, stream));
#else
    size_t failed;
    CHECK(cudaMemcpyBatchAsync(to, from, sizes, 5, &attributes, &first, 1, &failed, stream));
#endif
    clustered<<<8, 32, 0, stream>>>();
    launch(stream, 1);
}

void host_function() {
    cudaStream_t stream = new_stream();
    for (int turn = 0; turn < 12; turn++) {
        launch(stream, 1);
        CHECK(cudaLaunchHostFunc(stream, [](void *) { usleep(8 * MILLISECOND); }, nullptr));
        consume<<<1, 1, 0, stream>>>();
    }
}

// The wait is called ahead of the write that ends it.
void flag(bool is_batched) {
    cudaStream_t producer = new_stream(), consumer = new_stream();
    CUdeviceptr address = (CUdeviceptr)device_memory(4);
    CHECK(cuMemsetD32(address, 0, 1));
    // Loading a kernel waits for the device, which would never end behind the wait.
    work<<<1, 1>>>(0);
    consume<<<1, 1>>>();
    CHECK(cudaDeviceSynchronize());
    CUstreamBatchMemOpParams wait = {}, write = {};
    wait.waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, address, {1}, CU_STREAM_WAIT_VALUE_EQ};
    write.writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, address, {1}};
    CHECK(is_batched ? cuStreamBatchMemOp(consumer, 1, &wait, 0)
                     : cuStreamWaitValue32(consumer, address, 1, CU_STREAM_WAIT_VALUE_EQ));
    consume<<<1, 1, 0, consumer>>>();
    work<<<1, 1, 0, producer>>>(20 * MILLISECOND);
    CHECK(is_batched ? cuStreamBatchMemOp(producer, 1, &write, 0) : cuStreamWriteValue32(producer, address, 1, 0));
}

// Moves 256 MiB of unified memory to the device and back, three times, with a kernel behind each move.
void prefetch() {
    cudaStream_t stream = new_stream();
    size_t bytes = 256 * KIB * KIB;
    void *memory;
    CHECK(cudaMallocManaged(&memory, bytes));
    CHECK(cudaMemsetAsync(memory, 1, bytes, stream));
    // While this runs, the host gets ahead of the stream.
    consume<<<1, 1, 0, stream>>>();
    work<<<1, 1, 0, stream>>>(5 * MILLISECOND);
    for (int move = 0; move < 6; move++) {
        cudaMemLocation location = {move % 2 ? cudaMemLocationTypeDevice : cudaMemLocationTypeHost};
#if CUDART_VERSION >= 13000
        CHECK(cudaMemPrefetchAsync(memory, bytes, location, 0, stream));
#else
        CHECK(cudaMemPrefetchAsync_v2(memory, bytes, location, 0, stream));
#endif
        consume<<<1, 1, 0, stream>>>();
    }
}

// Prints its memory use after each 500,000 launches, having built a graph.
void leak() {
    cudaStream_t stream = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    launch(stream, 1);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    for (int round = 0; round < 3; round++) {
        launch(stream, 500000);
        CHECK(cudaStreamSynchronize(stream));
        CHECK(system(("grep VmRSS /proc/" + std::to_string(getpid()) + "/status").c_str()));
    }
}

void captured() {
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamCreate(&stream) || cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    nvtxRangePushA("encoder");
    launch(stream, 3);
    nvtxRangePop();
    nvtxRangePushA("decoder");
    launch(stream, 5);
    nvtxRangePop();
    CHECK(cudaStreamEndCapture(stream, &graph) || cudaGraphInstantiate(&executable, graph) || cudaGraphDestroy(graph));
    nvtxRangePushA("replays");
    for (int replay = 0; replay < 7; replay++) CHECK(cudaGraphLaunch(executable, stream));
    nvtxRangePop();
}

int main(int argc, char **argv) {
    CHECK(cudaFree(nullptr));
    int status = run_named(
        {
            {"unload", unload},
            {"exit", exit_at_once},
            {"loop", [] { replay_loop(false, 1); }},
            {"loop-after-node", [] { replay_loop(true, 0); }},
            {"loop-alone", [] { replay_loop(false, 0); }},
            {"batch", batch},
            {"host-function", host_function},
            {"flag", [] { flag(false); }},
            {"flag-batched", [] { flag(true); }},
            {"prefetch", prefetch},
            {"nested", [] { nested<Boxes<40>::type><<<1, 1>>>(); }},
            {"leak", leak},
            {"captured", captured},
        },
        argc, argv);
    CHECK(cudaDeviceSynchronize());
    return status;
}
