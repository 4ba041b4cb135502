/* Records two windows of itself, and times a stream. From this folder:
 *
 *   export PKG_CONFIG_PATH=../target/dist/lib/pkgconfig
 *   cc windows.c -I/usr/local/cuda/include $(pkg-config --cflags --libs cuwake) -lcuda -o windows
 *   ./windows && cuwake report cuwake-logs --window decode
 */
#include <cuda.h>
#include <cuwake.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define CUDA(call) check(#call, (call) != CUDA_SUCCESS ? "the driver failed" : NULL)
#define CUWAKE(call) check(#call, (call) != CUWAKE_OK ? cuwake_last_error() : NULL)

static CUfunction kernel;
static CUstream stream;

static void check(const char *call, const char *failure) {
    if (failure) {
        fprintf(stderr, "%s: %s\n", call, failure);
        exit(1);
    }
}

static void start_cuda(void) {
    CUcontext context;
    CUmodule module;
    CUDA(cuInit(0));
    CUDA(cuDevicePrimaryCtxRetain(&context, 0));
    CUDA(cuCtxSetCurrent(context));
    CUDA(cuModuleLoad(&module, "spin.ptx"));
    CUDA(cuModuleGetFunction(&kernel, module, "spin"));
    CUDA(cuStreamCreate(&stream, 0));
}

static void spin(unsigned microseconds) {
    void *arguments[] = {&microseconds};
    CUDA(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
}

int main(void) {
    start_cuda();

    uint32_t window;
    cuwake_options *options = cuwake_options_new();
    CUWAKE(cuwake_options_add_int(options, "batch", 8));
    CUWAKE(cuwake_options_set_warmup(options, true));
    CUWAKE(cuwake_window_open("decode", options, &window));
    spin(100);
    CUWAKE(cuwake_window_close(window));

    CUWAKE(cuwake_options_set_warmup(options, false));
    CUWAKE(cuwake_window_open("decode", options, &window));
    cuwake_options_free(options);
    for (int token = 0; token < 5; token++) {
        uint64_t range = cuwake_range_start("token");
        spin(100);
        cuwake_range_end(range);
        cuwake_step();
    }

    /* The timer covers 2 ms and 3 ms of work, which must wait for 50 ms of earlier work. */
    cuwake_statistics *statistics = cuwake_statistics_new(true);
    cuwake_timer *timer;
    spin(50000);
    CUWAKE(cuwake_timer_start(statistics, stream, &timer));
    spin(2000);
    spin(3000);
    CUWAKE(cuwake_timer_stop_and_record(timer, "attention", "attention delay"));
    cuwake_timer_free(timer);
    CUWAKE(cuwake_window_close(window));

    cuwake_summary summary;
    CUWAKE(cuwake_window_summary(window, &summary, sizeof summary));
    printf("unfinished at the close: %" PRIu64 "\n", summary.unfinished);
    CUWAKE(cuwake_window_wait(window, 60000));
    CUWAKE(cuwake_window_summary(window, &summary, sizeof summary));
    printf("%" PRIu64 " kernels and %" PRIu64 " ranges in %s\n", summary.kernels, summary.ranges, summary.path);

    CUDA(cuStreamSynchronize(stream));
    for (const char *name = NULL; (name = cuwake_statistics_next_name(statistics, name));) {
        cuwake_statistic statistic;
        CUWAKE(cuwake_statistics_get(statistics, name, &statistic, sizeof statistic));
        printf("%s: %.3fms\n", name, (double)statistic.total_ns / 1e6);
    }
    cuwake_statistics_free(statistics);
    return 0;
}
