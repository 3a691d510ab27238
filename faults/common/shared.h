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
#define MAX_VOLUMES 32 /* This counts the directory under test. */
#define LIST_BYTES 8192
#define RESERVATIONS 256
#define UNFLUSHED_FILES 256
#define UNDO_BYTES (8 << 20)

/* A trace that is only listed need not be whole. */
enum detail {
    DETAIL_WHOLE,
    DETAIL_NO_DATA, /* A write is recorded without its bytes. */
    DETAIL_NAMES,   /* As that, and the tracer does not even stop at writes and syncs. */
    DETAIL_NOTHING, /* Calls are stopped only for the fence. */
};

/* This is a watched directory. */
struct volume {
    uint32_t path_start; /* This is where its path is in `volume_paths`. */
    /* A move between two volumes that have the same number here, other than 0, would have worked without
     * chaoskit. */
    uint32_t kinship;
    uint64_t mount;
};

/* The supervisor fixes these before the program starts. Each process works from a private copy. */
struct settings {
    pid_t supervisor_pid, chaoskit_pid;
    uint32_t recording;  /* A trace is kept. Otherwise the rules apply, and that is all. */
    uint32_t looks;      /* Of the kinds that only look, these count as operations. */
    uint32_t detail;     /* This is a member of `enum detail`. */
    dev_t output_device; /* These two identify the program's stdout, if that is recorded. */
    ino_t output_inode;
    uint32_t is_fenced;  /* Changes outside are stopped. See fence.h. */
    uint32_t has_daemon; /* The preload library is in a FUSE daemon, and not in the program. */
    dev_t errors_device; /* These two identify the program's stderr. */
    ino_t errors_inode;
    /* These are the devices of the scratch directory and of the files in it, which differ on overlayfs. */
    dev_t directory_device, file_device;
    uint32_t volume_count;
    struct volume volumes[MAX_VOLUMES]; /* The first is the directory under test. */
    /* Each of these is a list of strings, and ends with an empty one. */
    char volume_paths[LIST_BYTES];
    char ignored[LIST_BYTES]; /* These are patterns. */
    char library[64];         /* This is the preload library's entry in LD_PRELOAD. */
};

/* Whatever it is asked, the supervisor first moves the ring's records to the trace. */
enum request_kind {
    REQUEST_DRAIN,              /* Record the program's output too. */
    REQUEST_CATCH_UP_BEFORE_OP, /* Record the output, and the stores that must precede `op`. */
    REQUEST_CATCH_UP,           /* Record the output, and all stores. */
    REQUEST_NOTE,               /* Record the note in `op`. */
    /* Each of these five tells chaoskit that the rules in `fired` have fired in the thread `tid`. */
    REQUEST_REPORT,
    REQUEST_PAUSE_THREAD,
    REQUEST_PAUSE_PROCESS,
    REQUEST_KILL,
    REQUEST_SIGNAL, /* The signal is the `length` of `op`. */
    /* These stand for the functions of mappings.h and outside.h. */
    REQUEST_MAPPINGS_WATCH,
    REQUEST_MAPPINGS_ACCOUNT,
    REQUEST_OUTSIDE_ADMIT,
    REQUEST_OUTSIDE_CROSSED,
    REQUEST_OUTSIDE_NAME_INSIDE,
    REQUEST_OUTSIDE_NOTE,
    REQUEST_OUTSIDE_ALL_SYNCED,
    REQUEST_OUTSIDE_DURABLE_BYTES,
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
    uint64_t answer;
    struct request request;
};

/* The guard has a channel to itself. A signal handler may wait for the guard while its thread holds any
 * mutex, so the guard must never wait for one that the program uses. */
enum channel_index { PRELOAD_CHANNEL, GUARD_CHANNEL, CHANNEL_COUNT };

/* fallocate has set these bytes of a file aside. stat and SEEK_HOLE cannot tell such blocks from holes. */
struct reservation {
    uint64_t inode, start, end;
};

/* This is what unflushed.h knows of one file. An entry is free if it has neither writes nor an error. */
struct unflushed {
    uint64_t inode;
    uint32_t has_writes, has_error;
    uint64_t flushed_size;
    uint64_t undo_end; /* The last piece of overwritten data that discard.c has kept ends here, or else 0. */
};

struct shared {
    /* The trace has this length. It comes first, since chaoskit/interpose/visit.py reads it there. */
    atomic_ullong trace_bytes;
    struct settings settings;
    atomic_uint dying;            /* The process tree is being killed, so nothing more may happen in it. */
    atomic_uint closed;           /* The supervisor has finished, and clients pass every call through. */
    atomic_uint lock_failed;      /* A client had to go on without one of the mutexes. */
    atomic_uint watches_mappings; /* There may be stores that the supervisor has yet to find. */
    atomic_uint misses_output;    /* Output may come with no REQUEST_DRAIN, so each operation must ask. */
    atomic_uint releases;         /* Paused threads go on when this count changes. */
    atomic_ullong names_changed;  /* When this count changes, cached paths of files are out of date. */
    atomic_ullong tickets;        /* This many have been given out. */
    atomic_uint has_crossed;      /* A file has been linked across the directory's edge. */

    /* An operation holds the turn from its decision to its record, so that the trace has the order of the
     * effects. Mutexes are taken in this order: the turn, the ring lock, a request lock. */
    pthread_mutex_t turn;
    pthread_mutex_t ring_lock;
    struct channel channels[CHANNEL_COUNT];

    struct reservation reservations[RESERVATIONS];
    struct rules rules;
    struct unflushed unflushed[UNFLUSHED_FILES];
    uint64_t undo_used;
    char undo[UNDO_BYTES];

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

/* Steps through a list in the settings. It is over at the empty string. */
static inline const char *list_next(const char *item) {
    while (*item)
        item++;
    return item + 1;
}

/* Returns where the item starts, or -1 if the list would be left without its two null bytes at the end. */
int list_append(char list[LIST_BYTES], const char *item);

/* Copies a string out of the shared memory. Both arrays have `size` bytes. The copy always ends in a null
 * byte, and the result is false if the original did not. */
bool shared_copy_string(char *copy, const char *original, size_t size);
