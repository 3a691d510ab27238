/* Looks in /proc at what the other threads are waiting for, to tell whether they may yet go on. */
#include "holding.h"

#include "../common/trace.h"
#include "clock.h"
#include "proc.h"

#include <ctype.h>

/* The first sync of each file is held back patiently, until all such holds together have taken this long. */
#define PATIENT_TOTAL_MS 3000
/* Later ones are held briefly: all of them for this long, and then the 2nd, 4th, 8th... for as long again. */
#define BRIEF_TOTAL_MS 500
/* A thread that wakes must be given the time to make its next call. */
#define GRACE_MS 20
#define IDLE_MS 3
#define COUNTED_FILES 256

/* The later in this list, the likelier it is that the thread goes on by itself. */
enum activity { AWAITS_CHILD, BLOCKED, WAITS_WITH_TIMEOUT, RUNS, SLEEPS };

/* This is the longest that a patient and a brief hold last, for the liveliest of the other threads. */
static const struct {
    int patient_ms, brief_ms;
} LIMITS[] = {[WAITS_WITH_TIMEOUT] = {250, 10}, [RUNS] = {500, 20}, [SLEEPS] = {1500, 100}};

static bool is_on;
static uint64_t hold_count;
static int64_t patient_spent_ms, brief_spent_ms;

void holding_start(void) {
    is_on = true;
}

bool holding_is_on(void) {
    return is_on;
}

static enum activity timed_if(bool has_timeout) {
    return has_timeout ? WAITS_WITH_TIMEOUT : BLOCKED;
}

static enum activity activity_in(long number, const uint64_t arguments[6]) {
    switch (number) {
    case SYS_wait4:
    case SYS_waitid:
        return AWAITS_CHILD;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
        return SLEEPS;
    case SYS_futex:
        return timed_if(arguments[3]);
    case SYS_ppoll:
    case SYS_rt_sigtimedwait:
        return timed_if(arguments[2]);
    case SYS_io_getevents:
    case SYS_io_pgetevents:
        return timed_if(arguments[4]);
#ifdef SYS_poll
    case SYS_poll:
        return timed_if((int)arguments[2] >= 0);
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait:
        return timed_if((int)arguments[3] >= 0);
#ifdef SYS_select
    case SYS_select:
#endif
    case SYS_pselect6:
        return (int)arguments[0] == 0 ? SLEEPS : timed_if(arguments[4]);
    case SYS_read:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_accept:
    case SYS_accept4:
    case SYS_rt_sigsuspend:
    case SYS_io_uring_enter:
    case SYS_flock:
    case SYS_fcntl:
    case -1:
        return BLOCKED;
    default:
        return RUNS;
    }
}

static enum activity liveliest_except(pid_t tid) {
    enum activity liveliest = AWAITS_CHILD;
    for (const struct task *task = tasks_first(); task && liveliest != SLEEPS; task = task->next) {
        long number;
        uint64_t arguments[6];
        enum activity activity = BLOCKED;
        if (task->tid == tid)
            continue;
        if (task->state != TASK_HELD_BACK)
            activity =
                proc_blocked_call(task->tid, &number, arguments) ? activity_in(number, arguments) : RUNS;
        liveliest = larger(liveliest, activity);
    }
    return liveliest;
}

void holding_notice_sync(pid_t tid) {
    static bool is_noted;
    if (is_noted || (tid && liveliest_except(tid) == AWAITS_CHILD))
        return;
    is_noted = true;
    trace_note(OP_CONCURRENT, "", 0);
}

/* Files whose names differ only in their numbers are counted as one. */
static uint64_t count_sync_of(const char *path) {
    static uint64_t counts[COUNTED_FILES];
    uint64_t hash = 0;
    for (; *path; path++)
        if (!isdigit((unsigned char)*path))
            hash = hash * 31 + (unsigned char)*path;
    return ++counts[hash % COUNTED_FILES];
}

bool holding_begin(struct hold *hold, const char *path) {
    if (!is_on)
        return false;
    uint64_t count = count_sync_of(path);
    bool is_patient = count == 1 && patient_spent_ms < PATIENT_TOTAL_MS;
    bool is_sampled = (count & (count - 1)) == 0;
    if (!is_patient && brief_spent_ms >= (is_sampled ? 2 : 1) * BRIEF_TOTAL_MS)
        return false;
    int64_t now = now_ms();
    *hold = (struct hold){
        .number = ++hold_count, .is_patient = is_patient, .began_ms = now, .due_ms = now + IDLE_MS};
    return true;
}

bool holding_is_over(struct hold *hold) {
    enum activity activity = liveliest_except(0);
    int64_t now = now_ms();
    int limit_ms = hold->is_patient ? LIMITS[activity].patient_ms : LIMITS[activity].brief_ms;
    if (now - hold->began_ms < limit_ms) {
        int64_t due_ms = now + (activity == RUNS ? IDLE_MS : GRACE_MS);
        hold->due_ms = due_ms > hold->due_ms ? due_ms : hold->due_ms;
    }
    if (now < hold->due_ms)
        return false;
    *(hold->is_patient ? &patient_spent_ms : &brief_spent_ms) += now - hold->began_ms;
    return true;
}
