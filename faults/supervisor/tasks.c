/* Keeps the list of traced threads, and makes the ptrace requests that start and stop them. */
#include "tasks.h"

#include "../common/peer_other.h"
#include "fatal.h"
#include "proc.h"
#include "process_tree.h"
#include "registers.h"
#include "trace_file.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

/* A program may have more threads than we may have descriptors. */
#define MAX_PIDFDS 256

static struct task *tasks;
static int pidfd_count;
static bool is_visiting;

struct task *tasks_first(void) {
    return tasks;
}

struct task *tasks_find_or_add(pid_t tid) {
    assert(tid > 0); /* Signals are sent to it, and 0 or less would stand for a whole group. */
    for (struct task *task = tasks; task; task = task->next)
        if (task->tid == tid)
            return task;
    struct task *task = calloc(1, sizeof *task);
    if (!task)
        fatal(errno, "cannot follow thread %d", tid);
    task->tid = tid;
    task->invocation.tid = tid;
    task->pidfd = -1;
    task->next = tasks;
    tasks = task;
    return task;
}

void tasks_forget(pid_t tid) {
    struct task **link = &tasks;
    while (*link && (*link)->tid != tid)
        link = &(*link)->next;
    struct task *task = *link;
    if (!task)
        return;
    *link = task->next;
    if (task->batch)
        task->batch->end(task->batch);
    if (task->pidfd >= 0) {
        peer_select(-1);
        close(task->pidfd);
        pidfd_count--;
    }
    free(task);
}

static bool seize(pid_t tid, long more_options) {
    long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
                   PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT;
    if (ptrace(PTRACE_SEIZE, tid, 0, options | more_options) != 0)
        return false;
    tasks_find_or_add(tid);
    return true;
}

bool tasks_attach(pid_t pid) {
    return seize(pid, PTRACE_O_TRACESECCOMP | PTRACE_O_EXITKILL);
}

bool tasks_visit(pid_t tid) {
    is_visiting = true;
    return seize(tid, 0) && ptrace(PTRACE_INTERRUPT, tid, 0, 0) == 0;
}

bool tasks_are_visited(void) {
    return is_visiting;
}

void task_select(struct task *task) {
    if (!task->has_tried_pidfd && pidfd_count < MAX_PIDFDS) {
        task->has_tried_pidfd = true;
        task->pidfd = peer_open_pidfd(task->tid);
        if (task->pidfd >= 0)
            pidfd_count++;
    }
    peer_select(task->pidfd);
}

/* A visited thread stops before the seccomp filter of its container sees the call. Such a filter refuses the
 * number that stands for no call, and its error would replace our result. */
void task_skip_call(struct task *task, int64_t result) {
    if (!is_visiting) {
        registers_skip_call(task->tid, result);
        return;
    }
    registers_make_call_harmless(task->tid);
    task->is_owed_result = true;
    task->owed_result = result;
}

void task_settle_skipped_call(struct task *task) {
    registers_set_result(task->tid, task->owed_result);
    task->is_owed_result = false;
}

void tasks_settle_skipped_calls(void) {
    for (struct task *task = tasks; task; task = task->next)
        if (task->is_owed_result && waitpid(task->tid, NULL, __WALL) == task->tid)
            task_settle_skipped_call(task);
}

void task_resume(struct task *task, int signal) {
    peer_give_back();
    /* A call that has begun may have the turn, so it is let run to its end even if its thread is held. */
    task->awaits_resume = task->is_held && task->state != TASK_IN_CALL && !process_tree_is_dying();
    if (task->awaits_resume) {
        task->deferred_signal = signal;
        return;
    }
    bool stops_at_any_call = task->state == TASK_IN_CALL || is_visiting;
    ptrace(stops_at_any_call ? PTRACE_SYSCALL : PTRACE_CONT, task->tid, 0, signal);
}

void tasks_hold_process(pid_t tid) {
    pid_t process = proc_process_of(tid);
    for (struct task *task = tasks; task; task = task->next) {
        if (proc_process_of(task->tid) != process)
            continue;
        task->is_held = true;
        if (task->state == TASK_RUNNING)
            ptrace(PTRACE_INTERRUPT, task->tid, 0, 0);
    }
}

void tasks_kill_all(void) {
    assert(process_tree_is_dying());
    for (struct task *task = tasks; task; task = task->next)
        kill(task->tid, SIGKILL);
    for (struct task *task = tasks; task; task = task->next) {
        if (task->state == TASK_PAUSED)
            trace_append_cancelled(&task->invocation.op);
        if (task->state != TASK_IN_CALL)
            task->state = TASK_RUNNING;
        if (task->awaits_resume) /* It may be stopped at its exit, where even SIGKILL does not move it. */
            task_resume(task, 0);
    }
}
