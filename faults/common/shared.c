#include "shared.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct shared *shared;

static struct shared *map(int fd) {
    int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *memory = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, flags, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void shared_create(int fd) {
    pthread_mutexattr_t kind;
    if ((fd >= 0 && ftruncate(fd, sizeof *shared)) || !(shared = map(fd)))
        err(1, "cannot map the shared memory");
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&shared->turn, &kind);
    pthread_mutex_init(&shared->pen, &kind);
    for (int i = 0; i < LINES; i++)
        pthread_mutex_init(&shared->lines[i].phone, &kind);
    shared->supervisor = getpid();
    shared->chaoskit = getppid();
}

void shared_join(const char *path) {
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return;
    if (lseek(fd, 0, SEEK_END) == sizeof *shared)
        shared = map(fd);
    close(fd);
}

/* What a mutex guards is committed by a single store, so a holder may die at any time. */
static bool taken(pthread_mutex_t *mutex, int result) {
    return !result || (result == EOWNERDEAD && !pthread_mutex_consistent(mutex));
}

void shared_lock(pthread_mutex_t *mutex) {
    taken(mutex, pthread_mutex_lock(mutex));
}

bool shared_try_lock(pthread_mutex_t *mutex) {
    return taken(mutex, pthread_mutex_trylock(mutex));
}

void shared_wait(atomic_uint *word, unsigned seen) {
    syscall(SYS_futex, word, FUTEX_WAIT, seen, &(struct timespec){.tv_sec = 1});
}

void shared_wake(atomic_uint *word) {
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX);
}
