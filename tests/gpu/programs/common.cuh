// What the CUDA test programs share.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>

#define CHECK(call)                                                        \
    if (int code = (call)) {                                               \
        fprintf(stderr, "line %d: %s gave %d\n", __LINE__, #call, code);   \
        exit(1);                                                           \
    }

constexpr size_t KIB = 1024;
constexpr int MILLISECOND = 1000;

__device__ long long nanoseconds() {
    long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

__global__ void spin(int microseconds) {
    for (long long end = nanoseconds() + 1000LL * microseconds; nanoseconds() < end;) {}
}

char *device_memory(size_t bytes) {
    char *memory;
    CHECK(cudaMalloc(&memory, bytes));
    return memory;
}

cudaStream_t new_stream() {
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

int run_named(const std::map<std::string, void (*)()> &cases, int argc, char **argv) {
    if (argc != 2 || !cases.count(argv[1])) {
        fputs("name one of:", stderr);
        for (const auto &known : cases) fprintf(stderr, " %s", known.first.c_str());
        fputs("\n", stderr);
        return 2;
    }
    cases.at(argv[1])();
    return 0;
}
