/* The memory that the supervisor shares with its clients: the preload library in each process, and the guard.
 *
 * Clients decode, apply the rules and record by themselves. They ask the supervisor only for what it alone
 * can do, by a signal and a futex: a program may close any descriptor that we kept in it. The supervisor
 * takes no lock, so a stopped process can't wedge it. */
#pragma once
#include "locate.h"
#include "rules.h"
#include "space.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#define SHARED_VARIABLE "CHAOSKIT_SHARED"
#define DOORBELL SIGUSR1
#define RING_BYTES (4 << 20)
#define MAX_LINKED 256

enum errand {
    ASK_DRAIN,  /* write the ring and the program's output to the trace */
    ASK_SETTLE, /* and the stores that `op`, or with ASK_SETTLE_ALL anything, could come after */
    ASK_SETTLE_ALL,
    ASK_STRIKE, /* report `decision`, and do its part that needs a supervisor */
    ASK_WATCH,
    ASK_ACCOUNT,
    ASK_LINK_OUTSIDE,
    ASK_OUTSIDE_CHANGED,
    ASK_OUTSIDE_SYNCED,
    ASK_ALL_SYNCED,
    ASK_IS_DURABLE,
    ASK_NOTE,
};

struct request {
    enum errand errand;
    pid_t tid;
    struct decision decision;
    struct op op;
    struct place place;
    uint32_t answer;
};

/* The guard has one to itself: it is waited for by signal handlers, whose thread may hold any mutex. */
enum { COMMON_LINE, GUARD_LINE, LINES };
struct line {
    pthread_mutex_t phone;
    atomic_uint asked, answered;
    struct request request;
};

struct shared {
    pid_t supervisor, chaoskit;
    char root[PATH_MAX], library[64];
    bool recording, with_reads;
    dev_t output_device;
    ino_t output_inode;
    atomic_bool dying, closed;
    atomic_bool watches_mappings, misses_output; /* so each operation must be preceded by ASK_SETTLE */
    atomic_uint releases;
    atomic_ullong names_changed; /* what was found of a file earlier may be wrong once this moves */
    pthread_mutex_t turn, pen;   /* taken in this order, and before a phone */
    struct line lines[LINES];
    atomic_ullong ring_written, ring_read;
    struct reservation reservations[RESERVATIONS];
    atomic_uint linked_count; /* files that have a name outside too */
    struct {
        ino_t inode;
        char path[PATH_MAX];
    } linked[MAX_LINKED];
    struct rules rules;
    char ring[RING_BYTES];
};

extern struct shared *shared;

/* For the supervisor. Without `fd` nothing is shared, and the memory is its own. */
void shared_create(int fd);
/* For a client. Leaves `shared` NULL on failure. */
void shared_join(const char *path);
void shared_lock(pthread_mutex_t *mutex);
bool shared_try_lock(pthread_mutex_t *mutex);
/* Returns when the word may have changed, and after a second at the latest. */
void shared_wait(atomic_uint *word, unsigned seen);
void shared_wake(atomic_uint *word);
