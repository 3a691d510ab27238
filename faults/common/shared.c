/* Locking, waiting and safe reading in the shared memory, for the supervisor and its clients alike. */
#include "shared.h"

#include "kernel.h"

#include <errno.h>
#include <linux/futex.h>
#include <string.h>

struct shared *shared;
struct settings settings;

/* What a mutex protects is committed by a single store, so it is sound even if its holder has died. */
static bool is_acquired(pthread_mutex_t *mutex, int lock_result) {
    if (lock_result == EOWNERDEAD)
        return pthread_mutex_consistent(mutex) == 0;
    return lock_result == 0;
}

/* After one failure no mutex is taken any more. glibc's trylock leaves a broken mutex locked, so to wait for
 * it again would be to wait for ever. */
void shared_lock(pthread_mutex_t *mutex) {
    if (!shared->lock_failed && !is_acquired(mutex, pthread_mutex_lock(mutex)))
        shared->lock_failed = true;
}

bool shared_try_lock(pthread_mutex_t *mutex) {
    if (shared->lock_failed)
        return true;
    int lock_result = pthread_mutex_trylock(mutex);
    if (lock_result == EBUSY)
        return false;
    if (!is_acquired(mutex, lock_result))
        shared->lock_failed = true;
    return true;
}

void shared_unlock(pthread_mutex_t *mutex) {
    if (pthread_mutex_unlock(mutex) != 0)
        shared->lock_failed = true;
}

void shared_wait(atomic_uint *word, unsigned seen) {
    struct timespec timeout = {.tv_sec = 1};
    KERNEL_CALL(futex, (uintptr_t)word, FUTEX_WAIT, seen, (uintptr_t)&timeout);
}

void shared_wake(atomic_uint *word) {
    KERNEL_CALL(futex, (uintptr_t)word, FUTEX_WAKE, INT_MAX);
}

bool shared_copy_string(char *copy, const char *original, size_t size) {
    assert(size > 0);
    size_t length = strnlen(original, size);
    size_t kept = smaller(length, size - 1);
    memcpy(copy, original, kept);
    copy[kept] = '\0';
    return length < size;
}

int list_append(char list[LIST_BYTES], const char *item) {
    const char *end = list;
    while (*end)
        end = list_next(end);
    size_t start = end - list;
    if (start + strlen(item) + 2 > LIST_BYTES)
        return -1;
    strcpy(list + start, item);
    return start;
}
