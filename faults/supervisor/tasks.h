/* The table of the threads under ptrace, and the means to attach to, resume, hold and kill them. tracer.c
 * and operation.c decide when to do which, as they take them through their calls. */
#pragma once
#include "../common/apply.h"
#include "batch.h"
#include "shorten.h"

enum task_state {
    TASK_RUNNING,
    TASK_QUEUED,    /* It is stopped before its call, and waits for the turn. */
    TASK_PAUSED,    /* It is stopped before its call until chaoskit releases it. */
    TASK_DELAYED,   /* It is stopped before its call until `due_ms`. */
    TASK_IN_CALL,   /* Its call is running, and it will stop again when that ends. */
    TASK_HELD_BACK, /* It is stopped after a sync, which it is not to see the end of yet. */
};

/* This says why a thread is to stop at the end of its call. */
enum awaited {
    AWAITS_OPERATION,
    AWAITS_RECEIPT,      /* watch.c has to note what it receives. */
    AWAITS_OUTSIDE_SYNC, /* It syncs a file outside. */
    AWAITS_SUBMISSION,   /* The call is one of io_uring or AIO. */
    AWAITS_DISK_STATUS,  /* The answer of its statfs has to be changed. */
};

/* holding.c keeps this for a sync that is held back. */
struct hold {
    uint64_t number; /* A later hold has a higher one. */
    bool is_patient;
    int64_t began_ms, due_ms;
};

struct task {
    struct task *next;
    pid_t tid;
    int pidfd; /* It is -1 if there is none, and then /proc is used. */
    bool has_tried_pidfd;
    enum task_state state;
    uint64_t queue_position; /* The lowest gets the turn first. */
    int64_t due_ms;

    bool is_held;        /* Its whole process is paused. */
    bool awaits_resume;  /* It has stopped while it was held, and goes on at the release. */
    int deferred_signal; /* It is to get this signal then. */

    enum awaited awaited;
    uint64_t connection; /* It may receive something on this. */
    struct hold hold;
    /* If it has made a call that submits requests, `invocation` is each of those in turn. */
    struct batch *batch;
    long submitting_call;
    uint64_t submitting_arguments[6];

    int64_t placeholder; /* See registers_placeholder(). */
    bool is_owed_result; /* Its call was replaced, and is to return `owed_result` at its exit. */
    int64_t owed_result;

    bool is_decided; /* The rules have counted its present call. */
    struct invocation invocation;
    struct progress progress;
    struct shortening shortening;
};

/* Returns the head of the list, or NULL. */
struct task *tasks_first(void);

/* Returns the thread's entry, which is added if it is new. */
struct task *tasks_find_or_add(pid_t tid);
void tasks_forget(pid_t tid);

/* Attaches to a child that is about to install the seccomp filter. */
bool tasks_attach(pid_t pid);

/* Attaches to a thread that is running already. It has no filter, so from now on every call stops. */
bool tasks_visit(pid_t tid);
bool tasks_are_visited(void);

/* Makes this the thread that the functions of common/peer.h look into. */
void task_select(struct task *task);

/* Makes the call at whose entry the thread has stopped return `result`, without running. */
void task_skip_call(struct task *task, int64_t result);

/* At the exit of a call that was skipped, this gives a visited thread the result. */
void task_settle_skipped_call(struct task *task);

/* Waits until no visited thread is owed a result, so that the supervisor may leave. */
void tasks_settle_skipped_calls(void);

/* Lets a stopped thread go on, with `signal` unless that is 0. A held thread stays stopped, and goes on at
 * the release instead. */
void task_resume(struct task *task, int signal);

/* Holds every thread of the process that `tid` is in. */
void tasks_hold_process(pid_t tid);

/* Kills them all, and records the paused calls as cancelled. */
void tasks_kill_all(void);
