// Programs that are recorded in windows. A kernel's number of blocks tells where it was launched.
// Usage: windows NAME
#include <cuda_profiler_api.h>
#include <cuwake.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <thread>
#include <vector>

#include "common.cuh"

constexpr int OUTSIDE = 99;

double now_us() {
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

cudaGraphExec_t graph_of(int kernels, int blocks, cudaStream_t stream) {
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    while (kernels--) spin<<<blocks, 1, 0, stream>>>(1);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&instance, graph, 0));
    return instance;
}

// Window n has 6 kernels of n blocks, 3 of them in a graph and 1 from another thread, a copy and a memset.
// The GPU is far behind throughout.
void twenty(std::function<void()> open, std::function<void()> close) {
    cudaStream_t stream = new_stream();
    char *memory = device_memory(2 * KIB);
    std::vector<cudaGraphExec_t> graphs;
    for (int number = 1; number <= 20; number++) graphs.push_back(graph_of(3, number, stream));
    for (int number = 1; number <= 20; number++) {
        spin<<<OUTSIDE, 1, 0, stream>>>(10 * MILLISECOND);
        open();
        spin<<<number, 1, 0, stream>>>(10 * MILLISECOND);
        CHECK(cudaGraphLaunch(graphs[number - 1], stream));
        CHECK(cudaMemcpyAsync(memory, memory + KIB, number, cudaMemcpyDeviceToDevice, stream));
        CHECK(cudaMemsetAsync(memory, 0, number, stream));
        std::thread([=] { spin<<<number, 1, 0, stream>>>(1); }).join();
        spin<<<number, 1, 0, stream>>>(1);
        close();
    }
    spin<<<OUTSIDE, 1, 0, stream>>>(1);
    CHECK(cudaDeviceSynchronize());
}

uint32_t window;
void open_window() { CHECK(cuwake_window_open("code", nullptr, &window)); }
void close_window() { CHECK(cuwake_window_close(window)); }

// The window opens before CUDA starts, and is still open at exit.
void around_cuda(std::function<void()> open) {
    open();
    spin<<<1, 1>>>(1);
    CHECK(cudaDeviceSynchronize());
}

// CUPTI is switched on and off all the time, while three threads launch.
void storm() {
    std::atomic<bool> is_over{false};
    std::vector<std::thread> threads;
    cudaGraphExec_t graph = graph_of(5, 1, new_stream());
    for (int index = 0; index < 3; index++) {
        threads.emplace_back([&, index] {
            cudaStream_t stream = new_stream();
            for (int round = 0; !is_over; round++) {
                if (index == 0) CHECK(cudaGraphLaunch(graph, stream));
                spin<<<1, 1, 0, stream>>>(1);
                if (round % 50 == 0) CHECK(cudaStreamSynchronize(stream));
            }
        });
    }
    const char *levels[] = {"standard", "gpu", "all", "standard", "full"};
    cuwake_options *options = cuwake_options_new();
    int windows = 0;
    // The first windows keep to the allow-list, which level all can put an end to.
    for (double end = now_us() + 3e6; now_us() < end; windows++) {
        CHECK(cuwake_options_set_level(options, windows < 300 ? "standard" : levels[windows % 5]));
        CHECK(cuwake_window_open("storm", options, &window));
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        close_window();
        CHECK(cuwake_flush(30000));
    }
    is_over = true;
    for (auto &thread : threads) thread.join();
    CHECK(cudaDeviceSynchronize());
    printf("%d\n", windows);
}

// Against the rule: the device is reset while the timers' thread is busy with its events.
void resets() {
    cuwake_statistics *statistics = cuwake_statistics_new(true);
    for (int round = 0; round < 25; round++) {
        for (int count = 0; count < 300; count++) {
            cudaStream_t stream = new_stream();
            cuwake_timer *timer;
            CHECK(cuwake_timer_start(statistics, stream, &timer));
            spin<<<1, 1, 0, stream>>>((round % 5) * 10 * MILLISECOND);
            CHECK(cuwake_timer_stop_and_record(timer, "work", "delay"));
            cuwake_timer_free(timer);
        }
        if (round % 2) CHECK(cudaDeviceSynchronize());
        CHECK(cudaDeviceReset());
    }
    cuwake_statistic work;
    CHECK(cuwake_statistics_get(statistics, "work", &work, sizeof work));
    printf("%d %d\n", int(work.count), int(work.failed));
}

// CUPTI is loaded while a graph is captured.
void first_in_capture() {
    cudaStream_t stream = new_stream();
    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    spin<<<1, 1, 0, stream>>>(1);
    open_window();
    spin<<<1, 1, 0, stream>>>(1);
    CHECK(cudaStreamEndCapture(stream, &graph));
    cudaGraphExec_t instance;
    CHECK(cudaGraphInstantiate(&instance, graph, 0) || cudaGraphLaunch(instance, stream) || cudaDeviceSynchronize());
}

void nvtx_in_window() {
    open_window();
    nvtxMarkA("inside");
    close_window();
}

void print_median(const char *what, int count, std::function<double()> measure) {
    std::vector<double> times;
    while (count--) times.push_back(measure());
    std::sort(times.begin(), times.end());
    printf("%s: %.2f us\n", what, times[times.size() / 2]);
}

double on_host(std::function<void()> work) {
    double start = now_us();
    work();
    return now_us() - start;
}

void pause_until_cupti_is_off() { std::this_thread::sleep_for(std::chrono::milliseconds(300)); }

void launch_cost() {
    cudaStream_t stream = new_stream();
    print_median("launch", 400, [&] {
        CHECK(cudaStreamSynchronize(stream));
        return on_host([&] { for (int count = 0; count < 200; count++) spin<<<1, 1, 0, stream>>>(0); }) / 200;
    });
}

// What the stream takes for a kernel and a marker, with the host well ahead.
void print_stream_cost(const char *what, cudaStream_t stream, std::function<void()> mark) {
    cudaEvent_t start, stop;
    CHECK(cudaEventCreate(&start) || cudaEventCreate(&stop));
    print_median(what, 9, [&] {
        spin<<<1, 1, 0, stream>>>(20 * MILLISECOND);
        CHECK(cudaEventRecord(start, stream));
        for (int count = 0; count < 100; count++) {
            spin<<<1, 1, 0, stream>>>(0);
            mark();
        }
        float milliseconds;
        CHECK(cudaEventRecord(stop, stream) || cudaEventSynchronize(stop) || cudaEventElapsedTime(&milliseconds, start, stop));
        return milliseconds * 1000 / 100;
    });
}

void costs() {
    cudaStream_t stream = new_stream();
    cudaEvent_t event;
    CHECK(cudaEventCreate(&event));
    cuwake_statistics *statistics = cuwake_statistics_new(true);
    auto time_nothing = [&] {
        cuwake_timer *timer;
        CHECK(cuwake_timer_start(statistics, stream, &timer) || cuwake_timer_stop_and_record(timer, "empty", "delay"));
        cuwake_timer_free(timer);
    };
    print_stream_cost("stream, kernel alone", stream, [] {});
    print_stream_cost("stream, with an event", stream, [&] { cudaEventRecord(event, stream); });
    print_stream_cost("stream, with a host function", stream, [&] { cudaLaunchHostFunc(stream, [](void *) {}, nullptr); });
    print_stream_cost("stream, with a timer", stream, time_nothing);
    print_median("host, a timer's start and stop", 999, [&] { return on_host(time_nothing); });

    print_median("host, the first open", 1, [] { return on_host(open_window); });
    print_median("host, a close after 500 launches", 99, [&] {
        CHECK(cudaStreamSynchronize(stream));
        for (int count = 0; count < 500; count++) spin<<<1, 1, 0, stream>>>(10);
        double time = on_host(close_window);
        open_window();
        return time;
    });
    print_median("host, an open with CUPTI off", 5, [] {
        close_window();
        pause_until_cupti_is_off();
        return on_host(open_window);
    });
}

int main(int argc, char **argv) {
    return run_named(
        {
            {"twenty-by-code", [] { twenty(open_window, close_window); }},
            {"twenty-by-profiler-api", [] { twenty(cudaProfilerStart, cudaProfilerStop); }},
            {"twenty-by-range", [] { twenty([] { nvtxRangePushA("wanted"); }, nvtxRangePop); }},
            {"first-by-code", [] { around_cuda(open_window); }},
            {"first-by-profiler-api", [] { around_cuda(cudaProfilerStart); }},
            {"first-by-range", [] { around_cuda([] { nvtxRangePushA("wanted"); }); }},
            {"storm", storm},
            {"resets", resets},
            {"first-in-capture", first_in_capture},
            {"nvtx-in-window", nvtx_in_window},
            {"nvtx-too-early", [] { nvtxMarkA("early"); nvtx_in_window(); }},
            {"launch-cost", [] { new_stream(); pause_until_cupti_is_off(); launch_cost(); }},
            {"costs", costs},
        },
        argc, argv);
}
