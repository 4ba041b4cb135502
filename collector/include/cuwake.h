// The C interface of libcuwake.so, a flight recorder for CUDA. Made by `cargo xtask header`.
//
// Any thread may call any function. A pointer must be NULL, or valid for the call: texts end with a
// zero byte, and a stream lives until its timer has stopped. NULL is an error where a comment does
// not allow it, except that a function that frees ignores it. After a status other than CUWAKE_OK,
// cuwake_last_error() names the cause.

#ifndef CUWAKE_H
#define CUWAKE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Later versions may add codes.
typedef enum cuwake_status {
    CUWAKE_OK = 0,
    // An argument, or a CUWAKE_ variable, is wrong or over its limit.
    CUWAKE_INVALID_ARGUMENT = 1,
    // The program has another window open.
    CUWAKE_WINDOW_OPEN = 2,
    // That window is not open, or never was.
    CUWAKE_NO_WINDOW = 3,
    // No driver or CUPTI, another profiler, a forked child, or a recording that has stopped.
    CUWAKE_UNAVAILABLE = 4,
    // The log cannot be created or written.
    CUWAKE_OUTPUT = 5,
    CUWAKE_TIMED_OUT = 6,
    // The timer's stream is being captured into a graph. The capture is intact.
    CUWAKE_STREAM_CAPTURING = 7,
    CUWAKE_TIMER_STOPPED = 8,
    // A CUDA call failed.
    CUWAKE_CUDA = 9,
    // A bug in cuwake.
    CUWAKE_INTERNAL = 10,
} cuwake_status;

// How to open a window. One set can serve many windows.
typedef struct cuwake_options cuwake_options;

// The results of timers, by name. When read, they hold every timer whose stream has reached its stop.
typedef struct cuwake_statistics cuwake_statistics;

// Times the work that is put into a stream between its start and its stop, on the device.
typedef struct cuwake_timer cuwake_timer;

// The times that were recorded under one name. All are zero while `count` is.
typedef struct cuwake_statistic {
    uint64_t count;
    // Timers that gave no time, because the device faulted or was reset.
    uint64_t failed;
    uint64_t total_ns;
    uint64_t min_ns;
    uint64_t max_ns;
    uint64_t p50_ns;
    uint64_t p90_ns;
    uint64_t p99_ns;
} cuwake_statistic;

// What a window holds. Until it is complete, the counts are of what has reached the log so far.
typedef struct cuwake_summary {
    // The log. The text lives as long as the process.
    const char *path;
    // Whether all of it is in the file, so that the counts are final.
    bool complete;
    // Operations that the GPU has not finished.
    uint64_t unfinished;
    uint64_t kernels;
    uint64_t copies;
    uint64_t memsets;
    uint64_t calls;
    uint64_t ranges;
    // Records that were lost while some of this window's were on their way; -1 if an unknown number was.
    int64_t lost_records;
} cuwake_summary;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0".
const char *cuwake_version(void);

// What a status means in general.
const char *cuwake_status_message(int status);

// The cause of this thread's last failure. The text lives until its next one.
const char *cuwake_last_error(void);

// The timers of statistics that are not enabled do nothing, and make no CUDA call.
struct cuwake_statistics *cuwake_statistics_new(bool enabled);

// Cancels its timers that are still in flight. They can be stopped and freed afterwards.
void cuwake_statistics_free(struct cuwake_statistics *statistics);

// Cancels every timer that has started and is not recorded yet. Before resetting a device or destroying
// a context, see that none is in flight there: cancel them, or synchronise and read.
enum cuwake_status cuwake_statistics_cancel_in_flight(const struct cuwake_statistics *statistics);

// The name that follows `previous` in the alphabet, the first for NULL, or NULL after the last. The text
// lives until this thread's next call returns.
const char *cuwake_statistics_next_name(const struct cuwake_statistics *statistics, const char *previous);

// `size` is sizeof(cuwake_statistic).
enum cuwake_status cuwake_statistics_get(const struct cuwake_statistics *statistics,
                                         const char *name,
                                         struct cuwake_statistic *statistic,
                                         size_t size);

// Any percentile from 0 to 100, of a name that has a time.
enum cuwake_status cuwake_statistics_percentile(const struct cuwake_statistics *statistics,
                                                const char *name,
                                                double percent,
                                                uint64_t *time_ns);

// Marks the start in a CUstream or cudaStream_t, without waiting. A NULL stream is the legacy default
// stream, however the program was compiled. The timer must be freed; on failure it is set to NULL.
enum cuwake_status cuwake_timer_start(const struct cuwake_statistics *statistics,
                                      void *stream,
                                      struct cuwake_timer **timer);

// Marks the stop, without waiting. When the stream reaches it, the elapsed time goes into the statistics
// under `name`, and into the log if there is one. The stream delay, from the timer's creation until the
// stream reached its start, goes in under `delay_name`, which may be NULL. A timer stops once, even if
// that fails.
enum cuwake_status cuwake_timer_stop_and_record(const struct cuwake_timer *timer,
                                                const char *name,
                                                const char *delay_name);

// A timer that was stopped is still recorded. One that was not is cancelled.
void cuwake_timer_free(struct cuwake_timer *timer);

// Lets cuwake record the NVTX of each library that has not used NVTX yet, by setting
// NVTX_INJECTION64_PATH. Opening a window does it too, so call this only if NVTX is used before that.
enum cuwake_status cuwake_hook_nvtx(void);

struct cuwake_options *cuwake_options_new(void);

void cuwake_options_free(struct cuwake_options *options);

// The folder for the process's one log, so the first window decides. The default is CUWAKE_OUTPUT,
// or else cuwake-logs. Under `cuwake run` or a preload, their folder is used.
enum cuwake_status cuwake_options_set_output(struct cuwake_options *options, const char *folder);

// "gpu", "standard", "full" or "all". The default is CUWAKE_LEVEL, or else "standard".
enum cuwake_status cuwake_options_set_level(struct cuwake_options *options, const char *level);

// Readers leave a warm-up window out unless asked.
enum cuwake_status cuwake_options_set_warmup(struct cuwake_options *options, bool warmup);

// Waits for the GPUs to go idle, just before opening and just before closing.
enum cuwake_status cuwake_options_set_synchronize(struct cuwake_options *options, bool synchronize);

// This and the next three store a value with the window. With its label they may take 16 KiB.
enum cuwake_status cuwake_options_add_int(struct cuwake_options *options, const char *key, int64_t value);

enum cuwake_status cuwake_options_add_double(struct cuwake_options *options, const char *key, double value);

enum cuwake_status cuwake_options_add_bool(struct cuwake_options *options, const char *key, bool value);

enum cuwake_status cuwake_options_add_text(struct cuwake_options *options, const char *key, const char *value);

// Records what any thread launches from now on, and gives the window's number. `options` may be NULL.
// The first window of a process loads CUPTI, which waits for the work that is on the GPU then.
enum cuwake_status cuwake_window_open(const char *label, const struct cuwake_options *options, uint32_t *window);

// Records from now until the process ends, as `cuwake run --max-overhead` does. `max_overhead` is a
// percentage such as "3%". `output` is as in cuwake_options_set_output, and may be NULL. Under
// `cuwake run` or a preload it does nothing, because their settings apply.
enum cuwake_status cuwake_record(const char *max_overhead, const char *output);

// Returns at once, unless the window synchronises. Operations that are still running will reach the
// log when they end.
enum cuwake_status cuwake_window_close(uint32_t window);

// What is known of a window now. `size` is sizeof(cuwake_summary).
enum cuwake_status cuwake_window_summary(uint32_t window, struct cuwake_summary *summary, size_t size);

// Waits until a closed window is complete. After CUWAKE_TIMED_OUT it can be called again.
enum cuwake_status cuwake_window_wait(uint32_t window, uint64_t timeout_ms);

// Starts a named interval of the host's time. It is recorded if a window is open now, at any level and
// without NVTX.
uint64_t cuwake_range_start(const char *name);

// Ends it, once, on any thread.
void cuwake_range_end(uint64_t range);

// Marks the end of a step, and returns the number of the one that begins. The first step is 0.
uint64_t cuwake_step(void);

// Returns when all that CUPTI has released is on the disk. It does not wait for the GPU, and CUPTI
// keeps back the records around an unfinished operation.
enum cuwake_status cuwake_flush(uint64_t timeout_ms);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* CUWAKE_H */
