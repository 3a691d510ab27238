/* Sets up the shared memory, and compares what only the supervisor may write there with its private copies.
 * Requests and the ring are checked where they are read, in service.c and trace_file.c. */
#include "integrity.h"

#include "../common/shared.h"
#include "fatal.h"
#include "injection.h"
#include "process_tree.h"
#include "trace_file.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The mutex works across processes, and passes to the next waiter if its holder dies. */
static void init_mutex(pthread_mutex_t *mutex) {
    pthread_mutexattr_t attributes;
    if (pthread_mutexattr_init(&attributes) != 0 ||
        pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED) != 0 ||
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST) != 0 ||
        pthread_mutex_init(mutex, &attributes) != 0)
        fatal(0, "cannot make a robust mutex");
    pthread_mutexattr_destroy(&attributes);
}

void integrity_create_memory(int fd) {
    if (fd >= 0 && ftruncate(fd, sizeof *shared) != 0)
        fatal(errno, "cannot map the shared memory");
    int flags = fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (shared == MAP_FAILED)
        fatal(errno, "cannot map the shared memory");
    init_mutex(&shared->turn);
    init_mutex(&shared->ring_lock);
    for (int i = 0; i < CHANNEL_COUNT; i++)
        init_mutex(&shared->channels[i].request_lock);
}

void integrity_publish_settings(void) {
    memcpy(&shared->settings, &settings, sizeof settings); /* The padding is compared too. */
}

static bool is_intact(void) {
    unsigned expected_dying = process_tree_is_dying() ? 1 : 0;
    return memcmp(&shared->settings, &settings, sizeof settings) == 0 && shared->dying == expected_dying &&
           !shared->closed && !shared->lock_failed && injection_rules_are_intact();
}

void integrity_check(void) {
    if (!is_intact())
        trace_note_damage();
}
