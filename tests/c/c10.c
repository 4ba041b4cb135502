// A stand-in for PyTorch's libc10.so. Its allocator reports as PyTorch's does, and has a cache that grows with the peak.
#include <stddef.h>

typedef struct { signed char kind, index; } Device;

long reports;

void report(size_t address, long size, size_t used, size_t cached, Device device)
    __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");

void report(size_t address, long size, size_t used, size_t cached, Device device) { reports++; }

// A negative size releases the tensor.
void allocate(size_t address, long size, int is_on_cuda) {
    static size_t used, cached;
    used += size;
    cached = used > cached ? used : cached;
    report(address, size, used, cached, (Device){is_on_cuda, 0});
}
