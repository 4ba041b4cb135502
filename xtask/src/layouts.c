/* Prints facts about one CUPTI release, for layouts.rs, which writes checks.h.
 * Usage: layouts PATH_OF_LIBCUPTI */
#include <cupti.h>
#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>

static void *cupti;
/* From 13.2, CUPTI answers nothing without a driver, and may crash if asked. */
static int answers;

#define CUPTI(function) ((__typeof__(&function))dlsym(cupti, #function))

#define RECORD(family, type, kind) printf("sizeof " #family "=%zu\n", sizeof(type)), walk(#family, kind)
#define FIELD(family, type, field) printf(#family "." #field "=%zu+%zu\n", offsetof(type, field), sizeof(((type *)0)->field))
#define FUNCTION(name) printf("has " #name "=%d\n", dlsym(cupti, #name) != NULL)

/* Prints how far the library steps over a record of this kind, and how it ends a buffer. */
static void walk(const char *family, CUpti_ActivityKind kind) {
    static _Alignas(8) uint8_t buffer[1024];
    if (!answers)
        return;
    for (size_t offset = 0; offset < sizeof buffer; offset += 8)
        ((CUpti_Activity *)(buffer + offset))->kind = kind;
    CUpti_Activity *record = (CUpti_Activity *)buffer;
    CUPTI(cuptiActivityGetNextRecord)(buffer, sizeof buffer, &record);
    size_t stride = (uint8_t *)record - buffer;
    record = (CUpti_Activity *)buffer;
    int end = CUPTI(cuptiActivityGetNextRecord)(buffer, stride, &record);
    printf("stride %s=%zu\nend of walk=%d\n", family, stride, end);
}

static const char *call_name(CUpti_CallbackDomain domain, uint32_t id) {
    const char *name = NULL;
    return CUPTI(cuptiGetCallbackName)(domain, id, &name) == CUPTI_SUCCESS ? name : NULL;
}

int main(int argc, char **argv) {
    if (argc != 2 || !(cupti = dlopen(argv[1], RTLD_LAZY)))
        return 1;
    answers = dlopen("libcuda.so.1", RTLD_LAZY) || CUPTI_API_VERSION < 130200;
    printf("version=%d\nanswers=%d\n", CUPTI_API_VERSION, answers);
#include "checks.h"
    if (!answers)
        return 0;
    printf("runtime call 211=%s\n", call_name(CUPTI_CB_DOMAIN_RUNTIME_API, 211));
    printf("driver call 307=%s\n", call_name(CUPTI_CB_DOMAIN_DRIVER_API, 307));
    int beyond = 0;
    for (uint32_t id = 1500; id < 4096; id++)
        beyond += call_name(CUPTI_CB_DOMAIN_RUNTIME_API, id) || call_name(CUPTI_CB_DOMAIN_DRIVER_API, id);
    printf("calls from id 1500=%d\n", beyond);
}
