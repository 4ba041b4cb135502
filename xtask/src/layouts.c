/* Prints facts about one CUPTI release, for layouts.rs, which writes checks.h.
 * Usage: layouts PATH_OF_LIBCUPTI */
#include <cupti.h>
#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>

static void *cupti;

#define CUPTI(function) ((__typeof__(&function))dlsym(cupti, #function))

#define RECORD(family, type, kind) printf("sizeof " #family "=%zu\nstride " #family "=%zu\n", sizeof(type), stride(kind))
#define FIELD(family, type, field) printf(#family "." #field "=%zu+%zu\n", offsetof(type, field), sizeof(((type *)0)->field))
#define FUNCTION(name) printf("has " #name "=%d\n", dlsym(cupti, #name) != NULL)

/* How far the library steps over a record of this kind. */
static size_t stride(CUpti_ActivityKind kind) {
    static _Alignas(8) uint8_t buffer[1024];
    CUpti_Activity *record = NULL;
    for (size_t offset = 0; offset < sizeof buffer; offset += 8)
        ((CUpti_Activity *)(buffer + offset))->kind = kind;
    for (int step = 0; step < 2; step++)
        if (CUPTI(cuptiActivityGetNextRecord)(buffer, sizeof buffer, &record) != CUPTI_SUCCESS)
            return 0;
    size_t size = (uint8_t *)record - buffer;
    record = (CUpti_Activity *)buffer;
    printf("walked=1\nend of walk=%d\n", CUPTI(cuptiActivityGetNextRecord)(buffer, size, &record));
    return size;
}

static const char *call_name(CUpti_CallbackDomain domain, uint32_t id) {
    const char *name = NULL;
    return CUPTI(cuptiGetCallbackName)(domain, id, &name) == CUPTI_SUCCESS ? name : NULL;
}

int main(int argc, char **argv) {
    if (argc != 2 || !(cupti = dlopen(argv[1], RTLD_LAZY)))
        return 1;
    setvbuf(stdout, NULL, _IONBF, 0);
    printf("version=%d\n", CUPTI_API_VERSION);
#include "checks.h"
    printf("runtime call 211=%s\n", call_name(CUPTI_CB_DOMAIN_RUNTIME_API, 211));
    printf("driver call 307=%s\n", call_name(CUPTI_CB_DOMAIN_DRIVER_API, 307));
    int beyond = 0;
    for (uint32_t id = 1500; id < 4096; id++)
        beyond += call_name(CUPTI_CB_DOMAIN_RUNTIME_API, id) || call_name(CUPTI_CB_DOMAIN_DRIVER_API, id);
    printf("calls from id 1500=%d\n", beyond);
}
