// Programs whose order and timing are known by construction. Usage: answers CASE
#include <cuda.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include "common.cuh"

#define KERNEL(name)                                                                            \
    __global__ void name(int microseconds) {                                                    \
        for (long long end = nanoseconds() + 1000LL * microseconds; nanoseconds() < end;) {}    \
    }
#define RUN(name, stream, microseconds) name<<<1, 1, 0, stream>>>(microseconds)

KERNEL(brief) KERNEL(medium) KERNEL(lengthy)
KERNEL(awaited) KERNEL(recorded_later) KERNEL(waiter)
KERNEL(queried) KERNEL(after_query) KERNEL(after_sync) KERNEL(after_copy)
KERNEL(on_legacy) KERNEL(on_per_thread) KERNEL(on_new_stream) KERNEL(on_blocking) KERNEL(after_legacy_sync)
KERNEL(before_graph) KERNEL(root) KERNEL(left) KERNEL(right) KERNEL(joined) KERNEL(after_graph)
KERNEL(secondary) KERNEL(tertiary) KERNEL(before_replay) KERNEL(replayed) KERNEL(after_replay)
KERNEL(timed) KERNEL(forked) KERNEL(missed)

__global__ void primary(int microseconds) {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    for (long long end = nanoseconds() + 1000LL * microseconds; nanoseconds() < end;) {}
}

cudaEvent_t new_event() {
    cudaEvent_t event;
    CHECK(cudaEventCreate(&event));
    return event;
}

// Twenty steps in which the host is always ahead. SLOWER_BY is in per cent.
void fixed() {
    int percent = 100 + (getenv("SLOWER_BY") ? atoi(getenv("SLOWER_BY")) : 0);
    cudaStream_t stream = new_stream();
    RUN(spin, stream, 100);
    CHECK(cudaDeviceSynchronize());
    for (int step = 0; step < 20; step++) {
        nvtxRangePushA("step");
        nvtxRangePushA("enqueue");
        RUN(lengthy, stream, 50 * percent);
        for (int i = 0; i < 4; i++) RUN(medium, stream, 1000);
        for (int i = 0; i < 5; i++) RUN(brief, stream, 200);
        nvtxRangePop();
        CHECK(cudaStreamSynchronize(stream));
        nvtxRangePop();
    }
}

void graph_with_branches(cudaStream_t a, cudaStream_t b) {
    cudaEvent_t fork = new_event(), join = new_event();
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK(cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal));
    RUN(root, a, 200);
    CHECK(cudaEventRecord(fork, a));
    CHECK(cudaStreamWaitEvent(b, fork));
    RUN(left, a, 500);
    RUN(right, b, 1000);
    CHECK(cudaEventRecord(join, b));
    CHECK(cudaStreamWaitEvent(a, join));
    RUN(joined, a, 200);
    CHECK(cudaStreamEndCapture(a, &graph));
    CHECK(cudaGraphInstantiate(&replay, graph));
    RUN(before_graph, b, 500);
    CHECK(cudaGraphLaunch(replay, b));
    RUN(after_graph, b, 200);
}

// The graph records the event again, so the wait is no longer for `before_replay`.
void event_in_graph(cudaStream_t a, cudaStream_t b, cudaStream_t c) {
    cudaEvent_t event = new_event();
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK(cudaStreamBeginCapture(b, cudaStreamCaptureModeGlobal));
    RUN(replayed, b, 1500);
    CHECK(cudaEventRecordWithFlags(event, b, cudaEventRecordExternal));
    CHECK(cudaStreamEndCapture(b, &graph));
    CHECK(cudaGraphInstantiate(&replay, graph));
    RUN(before_replay, a, 500);
    CHECK(cudaEventRecord(event, a));
    CHECK(cudaGraphLaunch(replay, b));
    CHECK(cudaStreamWaitEvent(c, event));
    RUN(after_replay, c, 200);
}

void dependencies() {
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    cudaStream_t a = new_stream(), b = new_stream(), c = new_stream(), blocking;
    cudaEvent_t event = new_event();
    char *memory = device_memory(KIB), host[KIB];

    // The wait is for the first recording, though the second kernel ends earlier.
    RUN(awaited, a, 2000);
    CHECK(cudaEventRecord(event, a));
    CHECK(cudaStreamWaitEvent(c, event));
    RUN(recorded_later, b, 200);
    CHECK(cudaEventRecord(event, b));
    CHECK(cudaStreamWaitEvent(c, new_event()));
    RUN(waiter, c, 200);
    CHECK(cudaDeviceSynchronize());

    RUN(queried, a, 1000);
    CHECK(cudaStreamQuery(a) != cudaErrorNotReady);
    usleep(3000);
    RUN(after_query, b, 200);
    CHECK(cudaStreamSynchronize(a));
    RUN(after_sync, c, 200);
    CHECK(cudaDeviceSynchronize());

    RUN(on_legacy, cudaStreamLegacy, 3000);
    RUN(on_per_thread, cudaStreamPerThread, 200);
    CHECK(cudaStreamCreate(&blocking));
    RUN(on_new_stream, blocking, 200);
    CHECK(cudaMemcpy(host, memory, KIB, cudaMemcpyDeviceToHost));
    RUN(after_copy, a, 200);
    RUN(on_blocking, blocking, 2000);
    CHECK(cudaStreamSynchronize(cudaStreamLegacy));
    RUN(after_legacy_sync, b, 200);
    CHECK(cudaMemcpyAsync(memory, host, 0, cudaMemcpyHostToDevice, a));
    CHECK(cudaDeviceSynchronize());

    graph_with_branches(a, b);
    CHECK(cudaDeviceSynchronize());
    event_in_graph(a, b, c);
    CHECK(cudaDeviceSynchronize());

    cudaLaunchAttribute may_overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
    may_overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t launch = {1, 1, 0, a, &may_overlap, 1};
    RUN(primary, a, 2000);
    CHECK(cudaLaunchKernelEx(&launch, secondary, 200));
    RUN(tertiary, a, 200);
    CHECK(cudaDeviceSynchronize());
}

// Prints what the events measured, in milliseconds. With BEHIND_WORK, the first is recorded on a busy stream.
void timers() {
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    cudaStream_t a = new_stream(), b = new_stream(), c = new_stream();
    cudaEvent_t start = new_event(), end = new_event(), fork = new_event(), join = new_event();
    RUN(spin, a, 100);
    CHECK(cudaDeviceSynchronize());
    if (getenv("BEHIND_WORK")) RUN(spin, a, 2000);
    CHECK(cudaEventRecord(start, a));
    CHECK(cudaEventRecord(fork, a));
    RUN(timed, a, 1000);
    CHECK(cudaStreamWaitEvent(b, fork));
    RUN(forked, b, 3000);
    RUN(missed, c, 6000);
    CHECK(cudaEventRecord(join, b));
    CHECK(cudaStreamWaitEvent(a, join));
    CHECK(cudaEventRecord(end, a));
    CHECK(cudaEventSynchronize(end));
    float elapsed;
    CHECK(cudaEventElapsedTime(&elapsed, start, end));
    printf("%f\n", elapsed);
    CHECK(cudaDeviceSynchronize());
}

// The calls name streams of a context that is not the current one, and every sort of default stream.
void contexts() {
    cudaStream_t first = new_stream();
    cudaEvent_t event = new_event();
    RUN(awaited, first, 1000);
    for (cudaStream_t stream : {cudaStream_t(0), cudaStreamLegacy, cudaStreamPerThread}) {
        CHECK(cudaEventRecord(event, stream));
        CHECK(cudaStreamWaitEvent(stream, event));
        CHECK(cudaStreamSynchronize(stream));
    }
    CUcontext other;
#if CUDA_VERSION >= 13000
    CHECK(cudaError_t(cuCtxCreate(&other, nullptr, 0, 0)));
#else
    CHECK(cudaError_t(cuCtxCreate(&other, 0, 0)));
#endif
    cudaStream_t second = new_stream();
    CHECK(cudaError_t(cuEventRecord(event, first)));
    CHECK(cudaStreamWaitEvent(second, event));
    RUN(waiter, second, 200);
    CHECK(cudaError_t(cuStreamSynchronize(first)));
    CHECK(cudaEventSynchronize(event));
    CHECK(cudaDeviceSynchronize());
}

int main(int argc, char **argv) {
    return run_named({{"fixed", fixed}, {"dependencies", dependencies}, {"timers", timers}, {"contexts", contexts}}, argc, argv);
}
