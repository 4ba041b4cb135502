// Launches from many native stacks. For each launch, it prints its number of blocks, its line, and the functions that
// a full unwind finds. Built with NAME, it is a library whose only function has that name.
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FUNCTION __attribute__((noinline, optimize("no-optimize-sibling-calls")))

#ifdef NAME
FUNCTION void NAME(void (*next)(int)) { next(0); }
#else

int cuInit(unsigned), cuModuleGetFunction(void **, void *, const char *);
int cuLaunchKernel(void *, unsigned, int, int, int, int, int, int, void *, void *, void *);

static void *kernel;
static unsigned microseconds = 1, *arguments = &microseconds;

FUNCTION unsigned noted(int line) {
    static _Atomic unsigned count;
    void *addresses[128];
    char text[4096] = "";
    for (int index = backtrace(addresses, 128); --index > 0;) {
        Dl_info found;
        if (dladdr((char *)addresses[index] - 1, &found) && found.dli_sname && found.dli_sname[0] != '_' &&
            !strstr(found.dli_fname, "libc.so"))
            strcat(strcat(text, " "), found.dli_sname);
    }
    unsigned number = ++count;
    printf("%u %d%s\n", number, line, text);
    return number;
}

#define LAUNCH() cuLaunchKernel(kernel, noted(__LINE__), 1, 1, 1, 1, 1, 0, NULL, &arguments, NULL)

void left(int), right(int), growing(int);

// Each pair of bits of the path chooses the next function. `left` and `right` have frames of the same size.
FUNCTION void follow(int path) {
    if (path == 0) LAUNCH();
    else if (path % 4 == 0) LAUNCH();
    else (path % 4 == 1 ? left : path % 4 == 2 ? right : growing)(path / 4);
}

FUNCTION void left(int path) { follow(path); }
FUNCTION void right(int path) { follow(path); }

FUNCTION void growing(int path) {
    volatile char *room = alloca(16 + rand() % 200);
    room[0] = 0;
    follow(path);
}

FUNCTION void *wander(void *unused) {
    for (int turn = 0; turn < 5000; turn++) follow(rand() % 1024);
    return unused;
}

// The libraries differ only in their function's name, and each is loaded where the last one was.
FUNCTION void visit(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    ((void (*)(void (*)(int)))dlsym(library, name))(follow);
    dlclose(library);
}

int main(void) {
    cuInit(0);
    cuModuleGetFunction(&kernel, NULL, "work");
    pthread_t thread;
    pthread_create(&thread, NULL, wander, NULL);
    wander(NULL);
    pthread_join(thread, NULL);
    for (int turn = 0; turn < 20; turn++) visit(turn % 2 ? "./one.so" : "./two.so", turn % 2 ? "one" : "two");
}
#endif
