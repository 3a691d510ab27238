/* The memory that the supervisor shares with its clients: the preload library in each process, and the guard.
 *
 * Clients decode, apply the rules and record by themselves. They ask the supervisor only for what it alone
 * can do, by a signal and a futex, because a program may close any descriptor that we kept in it. The
 * supervisor takes no lock, so a stopped process cannot block it.
 *
 * The program under test has all of this mapped, and a stray pointer of its can overwrite any of it. So
 * whoever reads a string, a length or an index here first copies it, and then checks the copy. Flags are
 * integers and not bools, so that every bit pattern is valid. supervisor/integrity.c makes a run with damage
 * inconclusive. */
#pragma once
#include "place.h"
#include "rules.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#define SHARED_VARIABLE "CHAOSKIT_SHARED" /* This environment variable holds a path to the memory. */
#define WAKE_SIGNAL SIGUSR1               /* A client sends this to make the supervisor look at the memory. */
#define RING_BYTES (4 << 20)
#define MAX_LINKED_FILES 256
#define RESERVATIONS 256

/* A trace that is only listed need not be whole. */
enum detail {
    DETAIL_WHOLE,
    DETAIL_NO_DATA, /* A write is recorded without its bytes. */
    DETAIL_NAMES,   /* As that, and the tracer does not even stop at writes and syncs. */
};

/* The supervisor fixes these before the program starts. Each process works from a private copy. */
struct settings {
    pid_t supervisor_pid, chaoskit_pid;
    uint32_t recording;  /* A trace is kept. Otherwise the rules apply, and that is all. */
    uint32_t with_reads; /* Opens, reads and locks count as operations. */
    uint32_t detail;     /* This is a member of `enum detail`. */
    dev_t output_device; /* These two identify the program's stdout, if that is recorded. */
    ino_t output_inode;
    dev_t root_device;
    char root[PATH_MAX]; /* This is the directory under test. */
    char library[64];    /* This is the preload library's entry in LD_PRELOAD. */
};

/* Whatever it is asked, the supervisor first moves the ring's records to the trace. */
enum request_kind {
    REQUEST_DRAIN,              /* Record the program's output too. */
    REQUEST_CATCH_UP_BEFORE_OP, /* Record the output, and the stores that must precede `op`. */
    REQUEST_CATCH_UP,           /* Record the output, and all stores. */
    REQUEST_NOTE,               /* Record the note in `op`. */
    /* Each of these four tells chaoskit that the rules in `fired` have fired in the thread `tid`. */
    REQUEST_REPORT,
    REQUEST_PAUSE_THREAD,
    REQUEST_PAUSE_PROCESS,
    REQUEST_KILL,
    /* These stand for the functions of mappings.h and outside.h. */
    REQUEST_MAPPINGS_WATCH,
    REQUEST_MAPPINGS_ACCOUNT,
    REQUEST_OUTSIDE_CHANGED,
    REQUEST_OUTSIDE_LINKED,
    REQUEST_OUTSIDE_SYNCED,
    REQUEST_OUTSIDE_ALL_SYNCED,
    REQUEST_OUTSIDE_IS_DURABLE,
};

/* Each kind of request uses only some of the fields. The others keep what an earlier request left there. */
struct request {
    uint32_t kind; /* It holds an enum request_kind. */
    pid_t tid;
    uint64_t fired;
    struct op op;
    struct place place;
};

/* A channel carries one request at a time. It is waiting for its answer while `asked` is not `answered`. */
struct channel {
    pthread_mutex_t request_lock;
    atomic_uint asked, answered;
    uint32_t answer;
    struct request request;
};

/* The guard has a channel to itself. A signal handler may wait for the guard while its thread holds any
 * mutex, so the guard must never wait for one that the program uses. */
enum channel_index { PRELOAD_CHANNEL, GUARD_CHANNEL, CHANNEL_COUNT };

/* fallocate has set these bytes of a file aside. stat and SEEK_HOLE cannot tell such blocks from holes. */
struct reservation {
    uint64_t inode, start, end;
};

/* This file has the name `path` in the directory, and another name outside it. */
struct linked_file {
    ino_t inode;
    char path[PATH_MAX];
};

struct shared {
    struct settings settings;
    atomic_uint dying;            /* The process tree is being killed, so nothing more may happen in it. */
    atomic_uint closed;           /* The supervisor has finished, and clients pass every call through. */
    atomic_uint lock_failed;      /* A client had to go on without one of the mutexes. */
    atomic_uint watches_mappings; /* There may be stores that the supervisor has yet to find. */
    atomic_uint misses_output;    /* Output may come with no REQUEST_DRAIN, so each operation must ask. */
    atomic_uint releases;         /* Paused threads go on when this count changes. */
    atomic_ullong names_changed;  /* When this count changes, cached paths of files are out of date. */

    /* An operation holds the turn from its decision to its record, so that the trace has the order of the
     * effects. Mutexes are taken in this order: the turn, the ring lock, a request lock. */
    pthread_mutex_t turn;
    pthread_mutex_t ring_lock;
    struct channel channels[CHANNEL_COUNT];

    struct reservation reservations[RESERVATIONS];
    atomic_uint linked_count;
    struct linked_file linked[MAX_LINKED_FILES];
    struct rules rules;

    /* Clients put whole trace records into the ring, and the supervisor takes them out. The two positions
     * count bytes from the start of the run. */
    atomic_ullong ring_written, ring_read;
    char ring[RING_BYTES];
};

/* It is NULL until the supervisor has made the memory, or the client has joined it. */
extern struct shared *shared;
extern struct settings settings;

/* If the mutex is broken, the caller goes on without it, and `lock_failed` makes the run inconclusive. To
 * stop the program instead would look like a crash of its own. shared_try_lock() returns false only if
 * another thread holds the mutex. */
void shared_lock(pthread_mutex_t *mutex);
bool shared_try_lock(pthread_mutex_t *mutex);
void shared_unlock(pthread_mutex_t *mutex);

/* Returns when the word may no longer be `seen`, and after a second at the latest. */
void shared_wait(atomic_uint *word, unsigned seen);
void shared_wake(atomic_uint *word);

/* Copies a string out of the shared memory. Both arrays have `size` bytes. The copy always ends in a null
 * byte, and the result is false if the original did not. */
bool shared_copy_string(char *copy, const char *original, size_t size);
