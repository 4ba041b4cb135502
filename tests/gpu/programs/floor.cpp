// The least that any CUPTI collector at level `standard` can cost: it asks for the same records and keeps none.
// These try other settings: FLOOR_BUFFER_KIB, FLOOR_FLUSH_MS, FLOOR_WORKER_MS (the period of CUPTI's own thread) and
// FLOOR_ATTRIBUTES (such as "8=1 9=0", for the one-byte ones). FLOOR_REST=kinds switches the kinds off before the
// turns, as after a window, and FLOOR_REST=calls also the calls, but for graph launches.
#include <cupti.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <sstream>
#include <thread>
#include <vector>

extern "C" CUptiResult cuptiNvtxInitialize2(void *);

namespace {

long setting(const char *name, long usual) { return getenv(name) ? atol(getenv(name)) : usual; }

void check(CUptiResult result) {
    if (result == CUPTI_SUCCESS) return;
    fprintf(stderr, "floor: CUPTI error %d\n", result);
    _exit(1);
}

const size_t buffer_bytes = setting("FLOOR_BUFFER_KIB", 1024) << 10;
std::mutex guard;
auto &spare = *new std::vector<uint8_t *>;
std::atomic<long> returned_bytes;

void CUPTIAPI lend(uint8_t **buffer, size_t *size, size_t *most_records) {
    std::lock_guard<std::mutex> lock(guard);
    if (spare.empty()) spare.push_back(static_cast<uint8_t *>(calloc(1, buffer_bytes)));
    *buffer = spare.back(), *size = buffer_bytes, *most_records = 0;
    spare.pop_back();
}

void CUPTIAPI take_back(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t filled) {
    returned_bytes += filled;
    // For the attribute that promises zeroed buffers.
    if (getenv("FLOOR_ZEROES")) memset(buffer, 0, filled);
    std::lock_guard<std::mutex> lock(guard);
    spare.push_back(buffer);
}

void allow_calls_that_matter(CUpti_CallbackDomain domain, uint32_t count, CUptiResult (*allow)(CUpti_CallbackId, uint8_t), bool on) {
    for (uint32_t id = 1; id < count; id++) {
        const char *name = nullptr;
        if (cuptiGetCallbackName(domain, id, &name) != CUPTI_SUCCESS || !name) continue;
        for (const char *part : {"Launch", "Memcpy", "Memset", "Synchronize", "EventRecord", "WaitEvent", "Malloc", "MemAlloc", "Free"})
            if (strstr(name, part)) allow(id, on || strstr(name, "GraphLaunch"));
    }
}

void switch_calls(bool on) {
    allow_calls_that_matter(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_SIZE, cuptiActivityEnableRuntimeApi, on);
    allow_calls_that_matter(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_SIZE, cuptiActivityEnableDriverApi, on);
}

void switch_kinds(bool on) {
    for (auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET, CUPTI_ACTIVITY_KIND_MARKER})
        check((on ? cuptiActivityEnable : cuptiActivityDisable)(kind));
}

void start() {
    std::istringstream attributes(getenv("FLOOR_ATTRIBUTES") ? getenv("FLOOR_ATTRIBUTES") : "");
    char equals;
    for (int attribute, value; attributes >> attribute >> equals >> value;) {
        size_t size = 1;
        uint8_t byte = value;
        check(cuptiActivitySetAttribute(static_cast<CUpti_ActivityAttribute>(attribute), &size, &byte));
    }
    check(cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM));
    check(cuptiActivityRegisterCallbacks(lend, take_back));
    if (getenv("FLOOR_WORKER_MS")) check(cuptiActivityFlushPeriod(setting("FLOOR_WORKER_MS", 0)));
    switch_kinds(true);
    switch_calls(true);
    std::thread([period_ms = setting("FLOOR_FLUSH_MS", 250)] {
        for (;; cuptiActivityFlushAll(0)) usleep(period_ms * 1000);
    }).detach();
}

}  // namespace

extern "C" long floor_returned_bytes() { return returned_bytes; }

extern "C" void floor_rest() {
    switch_kinds(false);
    if (!strcmp(getenv("FLOOR_REST"), "calls")) switch_calls(false);
}

extern "C" int InitializeInjection() {
    static std::once_flag once;
    std::call_once(once, start);
    return 1;
}

extern "C" int InitializeInjectionNvtx2(void *table) { return InitializeInjection() && cuptiNvtxInitialize2(table) == CUPTI_SUCCESS; }
