// Programs that hang, die or strain the collector. Usage: survival NAME
#include <cuda.h>
#include <execinfo.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <cassert>
#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>
#include <vector>

#include "common.cuh"

constexpr int SECOND = 1000 * MILLISECOND;

extern "C" {
__global__ void first() {}
__global__ void loaded_late() {}
__global__ void behind() {}
__global__ void bystander() {}
__global__ void failing(bool fails) { assert(!fails); }
}

void say(const std::string &line) {
    puts(line.c_str());
    fflush(stdout);
}

std::string wall_ns() { return std::to_string(std::chrono::system_clock::now().time_since_epoch().count()); }

void say_memory() {
    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);)
        if (line.rfind("VmRSS:", 0) == 0) say(std::to_string(std::stol(line.substr(6)) / 1024));
}

// Loading a kernel waits for the GPU, so each is launched once beforehand.
void load_kernels() {
    first<<<1, 1>>>(), behind<<<1, 1>>>(), bystander<<<1, 1>>>(), failing<<<1, 1>>>(false), spin<<<1, 1>>>(0);
    CHECK(cudaDeviceSynchronize());
}

// A kernel of 20 seconds with 100 behind it, and one on another stream.
void start_hang() {
    load_kernels();
    cudaStream_t stuck = new_stream(), free = new_stream();
    first<<<1, 1, 0, stuck>>>();
    nvtxRangePushA("step"), nvtxRangePushA("exchange");
    spin<<<1, 1, 0, stuck>>>(20 * SECOND);
    nvtxRangePop();
    for (int index = 0; index < 100; index++) behind<<<1, 1, 0, stuck>>>();
    bystander<<<1, 1, 0, free>>>();
    say("launched");
}

void hang() {
    start_hang();
    CHECK(cudaDeviceSynchronize());
}

void hang_in_free() {
    char *memory = device_memory(KIB);
    start_hang();
    CHECK(cudaFree(memory));
}

void hang_in_module_load() {
    start_hang();
    loaded_late<<<1, 1>>>();
    CHECK(cudaDeviceSynchronize());
}

// After enough work for CUPTI to reuse its memory, a kernel of 4 seconds. Meanwhile another stream does
// 20 rounds of work of every sort, each waited for, and a third waits for the long kernel.
void held_up() {
    load_kernels();
    cudaStream_t stuck = new_stream(), free = new_stream(), waiting = new_stream();
    char *memory = device_memory(KIB * KIB), *pinned;
    cudaEvent_t done;
    cudaGraph_t captured;
    cudaGraphExec_t graph;
    CHECK(cudaMallocHost(&pinned, KIB) || cudaEventCreate(&done));
    auto work = [&] {
        spin<<<1, 1, 0, free>>>(MILLISECOND);
        CHECK(cudaMemsetAsync(memory, 0, KIB, free) || cudaMemsetAsync(memory + 1, 0, 999 * KIB, free));
        CHECK(cudaMemcpyAsync(pinned, memory, KIB, cudaMemcpyDeviceToHost, free));
        CHECK(cudaMemcpyAsync(memory + KIB, memory, KIB, cudaMemcpyDeviceToDevice, free));
    };
    CHECK(cudaStreamBeginCapture(free, cudaStreamCaptureModeGlobal));
    work();
    CHECK(cudaStreamEndCapture(free, &captured) || cudaGraphInstantiateWithFlags(&graph, captured, 0));
    work();
    CHECK(cudaGraphLaunch(graph, free));
    for (int index = 0; index < 250000; index++) first<<<1, 1, 0, stuck>>>();
    CHECK(cudaDeviceSynchronize());

    nvtxRangePushA("held up");
    spin<<<2, 1, 0, stuck>>>(4 * SECOND);
    CHECK(cudaEventRecord(done, stuck) || cudaStreamWaitEvent(waiting, done));
    CHECK(cudaMemsetAsync(memory, 0, 8, waiting));
    for (int round = 0; round < 20; round++) {
        work();
        CHECK(cudaGraphLaunch(graph, free) || cudaStreamSynchronize(free));
        usleep(50 * MILLISECOND);
    }
    say("launched");
    CHECK(cudaDeviceSynchronize());
}

// Keeps 50 kernels queued. Prints how many have finished and when, and after 3 seconds dies as DEATH says.
void never_idle() {
    std::vector<cudaEvent_t> events(50);
    for (cudaEvent_t &event : events) CHECK(cudaEventCreate(&event));
    auto end = std::chrono::steady_clock::now() + std::chrono::seconds(3);
    for (size_t index = 0; std::chrono::steady_clock::now() < end; index++) {
        cudaEvent_t event = events[index % events.size()];
        CHECK(cudaEventSynchronize(event));
        say(std::to_string(index < events.size() ? 0 : index - events.size() + 1) + " " + wall_ns());
        spin<<<1, 1>>>(10 * MILLISECOND);
        CHECK(cudaEventRecord(event));
    }
    std::string death = getenv("DEATH");
    if (death == "abort") abort();
    if (death == "segfault") *reinterpret_cast<volatile char *>(8) = 0;
    kill(getpid(), std::stoi(death));
    pause();
}

cudaGraphExec_t graph_of_a_thousand(cudaStream_t stream) {
    cudaGraph_t captured;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int node = 0; node < 1000; node++) first<<<1, 1, 0, stream>>>();
    CHECK(cudaStreamEndCapture(stream, &captured));
    CHECK(cudaGraphInstantiate(&executable, captured));
    return executable;
}

// 30,000 replays of 1,000 kernels. Prints its memory in MiB ten times.
void graphs() {
    cudaStream_t stream = new_stream();
    cudaGraphExec_t executable = graph_of_a_thousand(stream);
    for (int replay = 1; replay <= 30000; replay++) {
        CHECK(cudaGraphLaunch(executable, stream));
        if (replay % 3000 == 0) say_memory();
    }
    CHECK(cudaStreamSynchronize(stream));
}

// 1.25 million launches. Prints its memory in MiB five times.
void launches() {
    for (int index = 1; index <= 1250000; index++) {
        first<<<1, 1>>>();
        if (index % 250000 == 0) say_memory();
    }
    CHECK(cudaDeviceSynchronize());
}

void launches_after_a_graph() {
    graph_of_a_thousand(new_stream());
    launches();
}

void launches_beside_a_graph() {
    std::thread([] { graph_of_a_thousand(new_stream()); }).join();
    launches();
}

// A kernel that outlasts two million on another stream. Prints its memory.
void persistent() {
    load_kernels();
    say_memory();
    cudaStream_t stuck = new_stream(), free = new_stream();
    spin<<<1, 1, 0, stuck>>>(25 * SECOND);
    for (int index = 0; index < 2000000; index++) first<<<1, 1, 0, free>>>();
    CHECK(cudaStreamSynchronize(free));
    say_memory();
    CHECK(cudaDeviceSynchronize());
}

// Each flush meets a new unfinished kernel, and CUPTI 13 withholds a buffer for each. Prints its memory.
void trickle() {
    load_kernels();
    say_memory();
    spin<<<1, 1>>>(12 * SECOND);
    for (int index = 0; index < 100; index++) behind<<<1, 1>>>(), usleep(100 * MILLISECOND);
    say_memory();
    CHECK(cudaDeviceSynchronize());
}

void short_lived_threads() {
    std::vector<std::thread> threads;
    CHECK(cudaFree(nullptr));
    say_memory();
    for (int index = 0; index < 500; index++) threads.emplace_back([] { first<<<1, 1>>>(), usleep(200 * MILLISECOND); });
    for (std::thread &thread : threads) thread.join();
    say_memory();
    CHECK(cudaDeviceSynchronize());
}

// Through the driver, as the runtime itself crashes on a launch during its exit. So does the driver now and then,
// with or without cuwake, and the frames of that crash are printed.
void exit_while_launching() {
    static void *frames[64];
    backtrace(frames, 1);  // The first call loads the unwinder.
    std::signal(SIGSEGV, [](int) {
        backtrace_symbols_fd(frames, backtrace(frames, 64), STDOUT_FILENO);
        std::signal(SIGSEGV, SIG_DFL);
    });
    CUcontext context;
    CUdevice device;
    CUmodule module;
    CUfunction kernel;
    CHECK(cuInit(0) || cuDeviceGet(&device, 0) || cuDevicePrimaryCtxRetain(&context, device) || cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, ".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry empty() { ret; }"));
    CHECK(cuModuleGetFunction(&kernel, module, "empty"));
    for (int index = 0; index < 4; index++)
        std::thread([=] {
            cuCtxSetCurrent(context);
            for (;;) cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, CU_STREAM_PER_THREAD, nullptr, nullptr);
        }).detach();
    usleep(400 * MILLISECOND);
}

// A million marks with distinct names, as fast as they can be made. Prints its memory, and waits for stdin to close,
// because an exit gives the collector too little time for such a burst.
void names() {
    CHECK(cudaFree(nullptr));
    say_memory();
    for (int index = 0; index < 1000000; index++) nvtxMarkA(("\"name\x1b\xff " + std::to_string(index)).c_str());
    say_memory();
    getchar();
}

void names_before_cuda() {
    nvtxRangePop();
    names();
}

// Dies without its exit handlers, one second after the fault. The log promises to hold all that is older than that.
void fault_and_abort() {
    load_kernels();
    first<<<1, 1>>>(), failing<<<1, 1>>>(true);
    CHECK(cudaDeviceSynchronize() != cudaErrorAssert);
    sleep(1);
    abort();
}

int main(int argc, char **argv) {
    const std::map<std::string, void (*)()> cases = {
        {"hang", hang},
        {"hang-in-free", hang_in_free},
        {"hang-in-module-load", hang_in_module_load},
        {"held-up", held_up},
        {"never-idle", never_idle},
        {"graphs", graphs},
        {"launches", launches},
        {"launches-after-a-graph", launches_after_a_graph},
        {"launches-beside-a-graph", launches_beside_a_graph},
        {"persistent", persistent},
        {"trickle", trickle},
        {"short-lived-threads", short_lived_threads},
        {"exit-while-launching", exit_while_launching},
        {"names", names},
        {"names-before-cuda", names_before_cuda},
        {"fault-and-abort", fault_and_abort},
    };
    return run_named(cases, argc, argv);
}
