/* A library with its own copy of NVTX, cut down to nvtxMarkA. Like the real one it looks for a tool once,
 * and has the same layout of its state. */
#include <dlfcn.h>
#include <stdlib.h>

typedef void (*Function)(const char *);

static int get_slots(int module, Function ***slots, unsigned *count);

static struct {
    unsigned state;
    struct { size_t size; int (*get_slots)(int, Function ***, unsigned *); } callbacks;
    struct { size_t size; unsigned version, reserved; void (*set_version)(int); } version;
    Function mark_ex, mark_a;
} nvtx = {0, {16, get_slots}, {24, 3, 0, exit}, NULL, NULL};

static int get_slots(int module, Function ***slots, unsigned *count) {
    static Function *core[] = {NULL, &nvtx.mark_ex, &nvtx.mark_a};
    *slots = core;
    *count = 3;
    return module == 1;
}

static void *get_export_table(unsigned id) { return id == 1 ? &nvtx.callbacks : NULL; }

void mark(const char *name) {
    const char *tool = getenv("NVTX_INJECTION64_PATH");
    if (nvtx.state == 0 && tool) {
        int (*initialize)(void *) = dlsym(dlopen(tool, RTLD_LAZY), "InitializeInjectionNvtx2");
        initialize(get_export_table);
    }
    nvtx.state = 2;
    if (nvtx.mark_a) nvtx.mark_a(name);
}
