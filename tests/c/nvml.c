// A stand-in for libnvidia-ml.so.1, with the types of nvml.h. It knows only the GPU whose UUID is in NVML_UUID, which is
// too hot and has three active processes. With NVML_HANGS, the query of the temperature never returns.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ANSWER(function, type, value) \
    int nvmlDeviceGet##function(void *device, type *answer) { return *answer = value, 0; }

typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned pid; unsigned long long timestamp; unsigned sm, memory, encoder, decoder; } ProcessSample;
typedef struct { unsigned id; int result; double value; char *names[3]; } Metric;
typedef struct { unsigned version, count; int *samples[2]; Metric metrics[477]; } Metrics;

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) { return strcmp(uuid, getenv("NVML_UUID")) ? 6 : 0; }
int nvmlDeviceGetClockInfo(void *device, int clock, unsigned *mhz) { return *mhz = clock == 1 ? 990 : 0, 0; }
int nvmlDeviceGetMaxClockInfo(void *device, int clock, unsigned *mhz) { return *mhz = clock == 1 ? 1980 : 0, 0; }
ANSWER(CurrentClocksThrottleReasons, unsigned long long, 0x20)
ANSWER(PowerUsage, unsigned, 650000)
ANSWER(EnforcedPowerLimit, unsigned, 700000)
ANSWER(MemoryInfo, Memory, ((Memory){80ull << 30, 77ull << 30, 3ull << 30}))
ANSWER(UtilizationRates, Utilization, ((Utilization){99, 5}))
int nvmlDeviceGetPowerManagementDefaultLimit(void *device, unsigned *limit) { return 3; }
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, void *infos) { return *count = 4, 7; }

int nvmlDeviceGetTemperature(void *device, int sensor, unsigned *celsius) {
    if (getenv("NVML_HANGS")) {
        fclose(fopen("hangs", "w"));
        for (;;) pause();
    }
    return *celsius = 88, 0;
}

int nvmlDeviceGetProcessUtilization(void *device, ProcessSample *samples, unsigned *count, unsigned long long seen) {
    // As on an H100, each sample names only one of the processes that take turns.
    ProcessSample all[] = {{11 + seen % 3, seen + 1, 99}, {14, seen + 1, 0}};
    memcpy(samples, all, sizeof all);
    return *count = 2, 0;
}

int nvmlGpmSampleAlloc(int **sample) { return *sample = calloc(1, sizeof **sample), 0; }

int nvmlGpmSampleGet(void *device, int *sample) {
    static int count;
    return *sample = ++count, 0;
}

int nvmlGpmMetricsGet(Metrics *request) {
    if (request->version != 1 || !*request->samples[0] || *request->samples[0] + 1 != *request->samples[1]) return 2;
    for (unsigned index = 0; index < request->count; index++) request->metrics[index].value = 9.0 * request->metrics[index].id;
    return 0;
}
