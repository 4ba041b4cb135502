// Preloaded, it lets a test fill, stall or shrink the disk under the collector's writer, set the wall clock,
// refuse changes of page permissions (INJECT_NO_MPROTECT), fail the Nth new thread (INJECT_FAILING_THREAD),
// make the thread of a given name panic (INJECT_PANIC), and stall every write to a file (INJECT_STALLED_FILES).
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { HEALTHY, NEARLY_FULL, FULL, STALLED };

static atomic_int disk, clock_shift, is_disk_small;

void fill_disk(void) { disk = NEARLY_FULL; }
void stall_disk(void) { disk = STALLED; }
void heal_disk(void) { disk = HEALTHY; }
void shrink_disk(void) { is_disk_small = 1; }
void set_clock_back(void) { clock_shift -= 3600; }

static int is_thread(const char *wanted) {
    char name[16];
    return wanted && prctl(PR_GET_NAME, name) == 0 && strcmp(name, wanted) == 0;
}

// It is true once. The caller then gives an answer that no kernel gives, and Rust code panics on it.
static int must_panic(void) {
    static atomic_int has_panicked;
    return is_thread(getenv("INJECT_PANIC")) && !atomic_exchange(&has_panicked, 1);
}

ssize_t write(int file, const void *bytes, size_t count) {
    if (must_panic()) return count + 1;
    struct stat status;
    while (getenv("INJECT_STALLED_FILES") && file > 2 && !fstat(file, &status) && S_ISREG(status.st_mode)) usleep(1000);
    if (is_thread("cuwake-writer")) {
        int nearly_full = NEARLY_FULL;
        while (disk == STALLED) usleep(1000);
        if (disk == FULL) return errno = ENOSPC, -1;
        if (atomic_compare_exchange_strong(&disk, &nearly_full, FULL)) count = (count + 1) / 2;
    }
    return syscall(SYS_write, file, bytes, count);
}

// A small disk has 4 MB free.
int statvfs(const char *path, struct statvfs *status) {
    int outcome = ((typeof(statvfs) *)dlsym(RTLD_NEXT, "statvfs"))(path, status);
    if (is_disk_small) status->f_frsize = 1000, status->f_bavail = 4000;
    return outcome;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (must_panic()) return errno = EINVAL, -1;
    int outcome = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += clock_shift;
    return outcome;
}

int mprotect(void *start, size_t length, int protection) {
    if (getenv("INJECT_NO_MPROTECT") && protection) return errno = EPERM, -1;
    return syscall(SYS_mprotect, start, length, protection);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *options, void *(*body)(void *), void *argument) {
    static atomic_int count;
    const char *failing = getenv("INJECT_FAILING_THREAD");
    if (failing && ++count == atoi(failing)) return EAGAIN;
    return ((typeof(pthread_create) *)dlsym(RTLD_NEXT, "pthread_create"))(thread, options, body, argument);
}
