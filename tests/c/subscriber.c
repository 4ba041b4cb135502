// A profiler that is linked to CUPTI, and subscribes once CUDA has started.
#include <stdio.h>

int cuptiSubscribe(void **handle, void (*callback)(void), void *data);

static void on_call(void) {}

void subscribe(void) {
    void *handle;
    printf("cuptiSubscribe gave %d\n", cuptiSubscribe(&handle, on_call, NULL));
    fflush(stdout);
}
