/* Prints the status and the cause of each wrong call. It is also valid C++. */
#include <assert.h>
#include <cuwake.h>
#include <stdio.h>
#include <string.h>

static void show(cuwake_status status) { printf("%s: %s\n", cuwake_status_message(status), cuwake_last_error()); }

int main(void) {
    uint32_t window = 0;
    puts(cuwake_version());
    show(cuwake_window_close(0));
    show(cuwake_window_open(NULL, NULL, &window));
    show(cuwake_options_set_warmup(NULL, true));
    assert(cuwake_window_open("first", NULL, &window) == CUWAKE_OK);
    show(cuwake_window_open("second", NULL, &window));
    assert(cuwake_window_close(window) == CUWAKE_OK);
    show(cuwake_window_close(window));
    show(cuwake_window_wait(7, 0));
    show(cuwake_window_summary(window, NULL, 0));
    assert(cuwake_window_wait(window, UINT64_MAX) == CUWAKE_OK);

    /* A program that was built when the struct was shorter. */
    cuwake_summary summary;
    memset(&summary, 0xFF, sizeof summary);
    assert(cuwake_window_summary(window, &summary, offsetof(cuwake_summary, copies)) == CUWAKE_OK);
    assert(summary.kernels == 0 && summary.copies == UINT64_MAX);

    cuwake_statistics *statistics = cuwake_statistics_new(false);
    cuwake_timer *timer;
    assert(cuwake_timer_start(statistics, NULL, &timer) == CUWAKE_OK);
    cuwake_statistics_free(statistics);
    assert(cuwake_timer_stop_and_record(timer, "work", NULL) == CUWAKE_OK);
    show(cuwake_timer_stop_and_record(timer, "work", NULL));
    cuwake_timer_free(timer);
    cuwake_timer_free(NULL);
    cuwake_range_end(0);
    puts(cuwake_status_message(-1));
    return 0;
}
