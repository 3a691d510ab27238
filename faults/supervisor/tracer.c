/* Tells one ptrace stop from another, finds the row of the call that a thread has stopped at, and hands the
 * call to the part of the supervisor that follows it. */
#include "tracer.h"

#include "../common/disk_status.h"
#include "../common/operands.h"
#include "../common/outside.h"
#include "../common/peer_other.h"
#include "../common/shared.h"
#include "../common/trace.h"
#include "aio.h"
#include "fatal.h"
#include "filter.h"
#include "operation.h"
#include "proc.h"
#include "process_tree.h"
#include "registers.h"
#include "scopes.h"
#include "uring_batch.h"
#include "uring_rings.h"
#include "watch.h"

#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#define SYSCALL_STOP_SIGNAL (SIGTRAP | 0x80) /* PTRACE_O_TRACESYSGOOD marks a stop at a call this way. */
#define RESTART_ERRNO 512                    /* A call that ends with this is not recorded. */
#define UNKNOWN_RING "an io_uring that it has not seen set up, or can't borrow (Docker: --cap-add SYS_PTRACE)"
#define EVENTS_OF_GETEVENTS 3 /* This is the index of an argument. */

/* A visited thread stops at the entry and the exit of every call, and most of those are of no interest. */
static const struct call *row_of_visited_call(const struct __ptrace_syscall_info *info) {
    if (info->op != PTRACE_SYSCALL_INFO_ENTRY || info->arch != NATIVE_ABI)
        return NULL;
    const struct call *call = call_for(info->entry.nr, info->entry.args, settings.looks);
    return call && (call->kind != OP_UNKNOWN || call->shape == DESCRIBES_DISK) ? call : NULL;
}

/* The seccomp filter hands over the number of the row at which it stopped the call. */
static const struct call *row_of_filtered_call(pid_t tid, const struct __ptrace_syscall_info *info) {
    uint32_t row = info->seccomp.ret_data;
    if (row < CALL_COUNT && (uint64_t)CALLS[row].number == info->seccomp.nr)
        return &CALLS[row];
    registers_skip_call(tid, -outside_admit(OP_UNKNOWN, FOREIGN_CALLS, ""));
    return NULL;
}

/* Returns the call's row in the table of watched calls, if the filter has stopped it there. */
static const struct call *row_of_watched_call(const struct __ptrace_syscall_info *info) {
    uint32_t row = info->seccomp.ret_data - FIRST_WATCHED_ROW;
    if (tasks_are_visited() || row >= WATCHED_CALL_COUNT)
        return NULL;
    return (uint64_t)WATCHED_CALLS[row].number == info->seccomp.nr ? &WATCHED_CALLS[row] : NULL;
}

/* Notes a watched call. It may be an operation too, as a copy is, and then its row for that is returned. */
static const struct call *watch(struct task *task, const struct call *watched, const uint64_t arguments[6]) {
    task_select(task);
    bool may_receive = watch_call(watched, task->tid, arguments, &task->connection);
    const struct call *call = call_for(watched->number, arguments, settings.looks);
    if (may_receive && call) {
        /* The operation needs the second stop, so this is noted early. */
        watch_received(task->connection, 1);
    } else if (may_receive) {
        task->awaited = AWAITS_RECEIPT;
        task->state = TASK_IN_CALL;
    }
    return call;
}

static const struct call *row_of_call(struct task *task, const struct __ptrace_syscall_info *info) {
    const struct call *watched = row_of_watched_call(info);
    if (watched)
        return watch(task, watched, info->seccomp.args);
    return tasks_are_visited() ? row_of_visited_call(info) : row_of_filtered_call(task->tid, info);
}

/* Returns 0, or the errno that the call must fail with. */
static int prepare_submitting_call(struct task *task) {
    const uint64_t *arguments = task->submitting_arguments;
    switch (task->submitting_call) {
    case SYS_io_uring_setup:
        task->awaited = AWAITS_SUBMISSION;
        return rings_before_setup(task->tid, arguments);
    case SYS_io_uring_register:
        task->awaited = AWAITS_SUBMISSION;
        return rings_before_register(arguments);
    case SYS_io_uring_enter:
        task->batch = uring_begin_batch(task->tid, arguments);
        return task->batch ? 0 : outside_admit(OP_UNKNOWN, UNKNOWN_RING, "");
    case SYS_io_submit:
        aio_catch_up();
        task->batch = aio_begin_batch(task->tid, arguments);
        task->awaited = AWAITS_SUBMISSION;
        return 0;
    case SYS_io_getevents:
    case SYS_io_pgetevents:
        task->awaited = AWAITS_SUBMISSION;
        return 0;
    case SYS_io_destroy:
        aio_complete(proc_process_of(task->tid), arguments[0]);
        return 0;
    default:
        return 0;
    }
}

static void enter_submitting_call(struct task *task) {
    task->submitting_call = task->invocation.call->number;
    memcpy(task->submitting_arguments, task->invocation.arguments, sizeof task->submitting_arguments);
    int error = prepare_submitting_call(task);
    if (task->batch) {
        operation_enter(task);
        return;
    }
    if (error)
        task_skip_call(task, -error);
    else if (task->awaited == AWAITS_SUBMISSION)
        task->state = TASK_IN_CALL;
    task_resume(task, 0);
}

static void leave_submitting_call(const struct task *task, int64_t result) {
    if (task->submitting_call == SYS_io_uring_setup)
        rings_after_setup(task->tid, task->submitting_arguments, result);
    else if (task->submitting_call == SYS_io_uring_register)
        rings_after_register(task->tid, task->submitting_arguments, result);
    else if (task->submitting_call == SYS_io_submit)
        aio_submitted(task->tid, result);
    else
        aio_got_events(task->tid, task->submitting_arguments[EVENTS_OF_GETEVENTS], result);
}

static void enter_statfs(struct task *task) {
    task_select(task);
    if (disk_status_is_faulted(&task->invocation)) {
        task->awaited = AWAITS_DISK_STATUS;
        task->state = TASK_IN_CALL;
    }
    task_resume(task, 0);
}

static void leave_statfs(const struct invocation *invocation, int64_t result) {
    struct statfs status;
    if (result != 0 || !read_argument(invocation, invocation->call->buffer, &status, sizeof status))
        return;
    uint64_t rules = scopes_rules_for(invocation->place.path);
    disk_status_correct(rules, &status.f_bfree, &status.f_bavail, (uint64_t *)&status.f_flags);
    peer_write(invocation->tid, argument(invocation, invocation->call->buffer), &status, sizeof status);
}

static void enter_call(struct task *task) {
    struct invocation *invocation = &task->invocation;
    struct __ptrace_syscall_info info;
    if (ptrace(PTRACE_GET_SYSCALL_INFO, task->tid, sizeof info, &info) < 0) {
        if (errno != ESRCH)
            fatal(errno, "cannot read a system call (Linux 5.3 or later is needed)");
        return;
    }
    task->awaited = AWAITS_OPERATION;
    task->placeholder = registers_placeholder(info.entry.args[0]);
    invocation->call = row_of_call(task, &info);
    if (!invocation->call) {
        task_resume(task, 0);
        return;
    }
    /* Both kinds of stop have the arguments in the same place. */
    memcpy(invocation->arguments, info.entry.args, sizeof invocation->arguments);
    invocation->has_own_descriptor = false;
    invocation->completes_later = false;
    if (invocation->call->shape == SUBMITS)
        enter_submitting_call(task);
    else if (invocation->call->shape == DESCRIBES_DISK)
        enter_statfs(task);
    else
        operation_enter(task);
}

static void leave_call(struct task *task, bool is_ending) {
    int64_t result;
    if (!registers_result(task->tid, &result))
        return;
    if (is_ending && result == task->placeholder)
        result = -RESTART_ERRNO;
    if (task->awaited == AWAITS_OPERATION || task->awaited == AWAITS_OUTSIDE_SYNC) {
        operation_leave(task, result);
        return;
    }
    if (task->awaited == AWAITS_RECEIPT)
        watch_received(task->connection, result);
    else if (task->awaited == AWAITS_DISK_STATUS)
        leave_statfs(&task->invocation, result);
    else
        leave_submitting_call(task, result);
    task->state = TASK_RUNNING;
    task_resume(task, 0);
}

static void forget(pid_t tid) {
    operation_forget(tid);
    aio_complete(tid, 0);
}

/* An exec gives the calling thread the id of its process's first thread, which vanishes without a report. */
static void after_exec(pid_t tid) {
    unsigned long former_tid = tid;
    ptrace(PTRACE_GETEVENTMSG, tid, 0, &former_tid);
    forget(former_tid);
    forget(tid);
    task_resume(tasks_find_or_add(tid), 0);
}

static void handle_stop(struct task *task, int signal, int event) {
    if (event == PTRACE_EVENT_EXIT || event == PTRACE_EVENT_EXEC)
        watch_exit();
    if (task->is_owed_result && signal == SYSCALL_STOP_SIGNAL)
        task_settle_skipped_call(task);
    if (event == PTRACE_EVENT_EXEC) {
        watch_executed(task->tid);
        after_exec(task->tid);
    } else if (task->state == TASK_IN_CALL && (signal == SYSCALL_STOP_SIGNAL || event == PTRACE_EVENT_EXIT)) {
        leave_call(task, event == PTRACE_EVENT_EXIT);
    } else if (event == PTRACE_EVENT_EXIT || process_tree_is_dying()) {
        task->state = TASK_RUNNING;
        task_resume(task, 0);
    } else if (event == PTRACE_EVENT_SECCOMP || signal == SYSCALL_STOP_SIGNAL) {
        enter_call(task);
    } else if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
        /* Job control has stopped it, and it stays so until SIGCONT. */
        ptrace(PTRACE_LISTEN, task->tid, 0, 0);
    } else if (event) {
        task_resume(task, 0);
    } else {
        task_resume(task, signal); /* The signal is the program's own, and is passed on. */
    }
}

void tracer_handle(pid_t tid, int status) {
    if (WIFSTOPPED(status)) {
        if (process_tree_is_dying()) /* It may have been born after the others were killed. */
            kill(tid, SIGKILL);
        int event = status >> 16;
        handle_stop(tasks_find_or_add(tid), WSTOPSIG(status), event);
    } else {
        forget(tid);
    }
    operation_pass_turn();
}
