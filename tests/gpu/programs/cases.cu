// Small CUDA programs whose records are known in advance. Usage: cases NAME
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "common.cuh"

namespace demo {
template <int Length>
__global__ void reverse(float *values) {
    __shared__ float tile[Length];
    tile[threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = tile[Length - 1 - threadIdx.x];
}
}  // namespace demo

__global__ void fail_assertion() { assert(false); }

// Two kernels, then a call that fails with cudaErrorMemoryAllocation.
void launches() {
    demo::reverse<64><<<dim3(2, 3, 4), 64, 512>>>(reinterpret_cast<float *>(device_memory(KIB)));
    spin<<<1, 1>>>(5 * MILLISECOND);
    CHECK(cudaDeviceSynchronize());
    void *too_much;
    CHECK(cudaMalloc(&too_much, size_t{1} << 60) != cudaErrorMemoryAllocation);
}

void copies() {
    std::vector<char> pageable(512 * KIB);
    char *pinned, *first = device_memory(512 * KIB), *second = device_memory(512 * KIB);
    CHECK(cudaMallocHost(&pinned, 512 * KIB));
    CHECK(cudaMemcpy(first, pageable.data(), 100 * KIB, cudaMemcpyHostToDevice));
    CHECK(cudaMemcpyAsync(second, first, 200 * KIB, cudaMemcpyDeviceToDevice));
    CHECK(cudaMemcpyAsync(pinned, second, 300 * KIB, cudaMemcpyDeviceToHost));
    CHECK(cudaMemset(first, 7, 400 * KIB));
    CHECK(cudaDeviceSynchronize());
}

// A copy between two contexts, on two GPUs if there are two.
void peer() {
    int gpus;
    CUcontext contexts[2];
    CUdeviceptr memory[2];
    CHECK(cuInit(0));
    CHECK(cuDeviceGetCount(&gpus));
    for (int index : {0, 1}) {
#if CUDA_VERSION >= 13000
        CHECK(cuCtxCreate(&contexts[index], nullptr, 0, index % gpus));
#else
        CHECK(cuCtxCreate(&contexts[index], 0, index % gpus));
#endif
        CHECK(cuMemAlloc(&memory[index], 64 * KIB));
    }
    // Where this is refused, the copy goes through the host.
    cuCtxEnablePeerAccess(contexts[0], 0);
    CHECK(cuMemcpyPeer(memory[1], contexts[1], memory[0], contexts[0], 64 * KIB));
    CHECK(cuCtxSynchronize());
}

// Four replays of a graph of two kernels and a memset.
void graph() {
    cudaStream_t stream = new_stream();
    char *memory = device_memory(KIB);
    cudaGraph_t captured;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    spin<<<1, 1, 0, stream>>>(10);
    CHECK(cudaMemsetAsync(memory, 0, KIB, stream));
    spin<<<1, 1, 0, stream>>>(20);
    CHECK(cudaStreamEndCapture(stream, &captured));
    CHECK(cudaGraphInstantiate(&executable, captured));
    for (int replay = 0; replay < 4; replay++) CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaStreamSynchronize(stream));
}

// One stream waits for an event of another.
void events() {
    cudaStream_t producer = new_stream(), consumer = new_stream();
    cudaEvent_t ready;
    CHECK(cudaEventCreate(&ready));
    spin<<<1, 1, 0, producer>>>(MILLISECOND);
    CHECK(cudaEventRecord(ready, producer));
    CHECK(cudaStreamWaitEvent(consumer, ready));
    spin<<<1, 1, 0, consumer>>>(MILLISECOND);
    CHECK(cudaStreamSynchronize(consumer));
    CHECK(cudaFree(device_memory(3 * KIB)));
}

nvtxEventAttributes_t labelled(const char *message) {
    nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
    attributes.message.ascii = message;
    return attributes;
}

// NVTX of every sort.
void nvtx() {
    nvtxNameOsThreadA(syscall(SYS_gettid), "main thread");
    nvtxRangePushA("launch");
    nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
    spin<<<1, 1>>>(10);
    nvtxRangePop();

    nvtxEventAttributes_t iteration = labelled("iteration");
    iteration.payloadType = NVTX_PAYLOAD_TYPE_INT64;
    iteration.payload.llValue = -42;
    iteration.category = 3;
    nvtxDomainRangePushEx(domain, &iteration);
    nvtxDomainRangePop(domain);

    nvtxEventAttributes_t residual = labelled("residual");
    residual.payloadType = NVTX_PAYLOAD_TYPE_DOUBLE;
    residual.payload.dValue = 0.25;
    nvtxMarkEx(&residual);

    nvtxEventAttributes_t registered = labelled(nullptr);
    registered.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    registered.message.registered = nvtxDomainRegisterStringA(domain, "registered");
    registered.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
    registered.payload.ullValue = 7;
    nvtxDomainMarkEx(domain, &registered);

    nvtxEventAttributes_t green = labelled("green");
    green.colorType = NVTX_COLOR_ARGB;
    green.color = 0xFF00FF00;
    nvtxMarkEx(&green);

    nvtxMarkW(L"wide");

    nvtxRangeId_t handed_over = nvtxRangeStartA("across threads");
    std::thread([=] { nvtxRangeEnd(handed_over); }).join();
    CHECK(cudaDeviceSynchronize());
}

void nvtx_after_cuda() {
    CHECK(cudaFree(nullptr));
    nvtx();
}

// NVTX and no CUDA. Prints how many threads the process has.
void nvtx_only() {
    nvtxMarkA("no cuda");
    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);)
        if (line.rfind("Threads:", 0) == 0) puts(line.c_str());
}

// Eight threads that launch 5,000 kernels each.
void threads() {
    std::vector<std::thread> workers;
    for (int index = 0; index < 8; index++)
        workers.emplace_back([] {
            for (int launch = 0; launch < 5000; launch++) spin<<<1, 1, 0, cudaStreamPerThread>>>(0);
            CHECK(cudaStreamSynchronize(cudaStreamPerThread));
        });
    for (std::thread &worker : workers) worker.join();
}

void spin_and_wait() {
    spin<<<1, 1>>>(10);
    CHECK(cudaDeviceSynchronize());
}

// One kernel on each side of a fork whose child uses NVTX and exits normally.
void forks() {
    nvtxMarkA("parent");
    spin_and_wait();
    if (fork() == 0) {
        alarm(10);
        nvtxMarkA("child");
        exit(0);
    }
    int status;
    wait(&status);
    CHECK(status);
    spin_and_wait();
}

// NVTX in the parent, and CUDA in the child alone.
void fork_first() {
    nvtxMarkA("parent");
    if (fork() == 0) {
        alarm(30);
        return spin_and_wait();
    }
    int status;
    wait(&status);
    CHECK(status);
}

// One kernel before each of two resets.
void resets() {
    for (int round = 0; round < 2; round++) {
        spin_and_wait();
        CHECK(cudaDeviceReset());
    }
}

// Loads, launches and unloads 500 modules, with one kernel each, named kernel_0 and so on.
void modules() {
    CHECK(cudaFree(nullptr));
    for (int index = 0; index < 500; index++) {
        std::string name = "kernel_" + std::to_string(index);
        std::string ptx = ".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry " + name + "() { ret; }";
        CUmodule module;
        CUfunction kernel;
        CHECK(cuModuleLoadData(&module, ptx.c_str()));
        CHECK(cuModuleGetFunction(&kernel, module, name.c_str()));
        CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
        CHECK(cuCtxSynchronize());
        CHECK(cuModuleUnload(module));
    }
}

void unfinished() { spin<<<1, 1>>>(1000 * MILLISECOND); }

void fault() {
    fail_assertion<<<1, 1>>>();
    CHECK(cudaDeviceSynchronize() != cudaErrorAssert);
}

int main(int argc, char **argv) {
    const std::map<std::string, void (*)()> cases = {
        {"launches", launches},
        {"copies", copies},
        {"peer", peer},
        {"graph", graph},
        {"events", events},
        {"nvtx", nvtx},
        {"nvtx-after-cuda", nvtx_after_cuda},
        {"nvtx-only", nvtx_only},
        {"threads", threads},
        {"forks", forks},
        {"fork-first", fork_first},
        {"resets", resets},
        {"modules", modules},
        {"unfinished", unfinished},
        {"fault", fault},
    };
    return run_named(cases, argc, argv);
}
