/* Takes each traced thread through its calls, from one ptrace stop to the next.
 *
 * A call goes from enter_call() to begin_call(), where it may be queued for the turn, and on to advance(),
 * which takes the steps that common/apply.c asks for. If the thread makes the call itself, end_call() takes
 * it back to advance() at the second stop. */
#include "tracer.h"

#include "../common/connection.h"
#include "../common/decode.h"
#include "../common/peer_other.h"
#include "../common/shared.h"
#include "../common/trace.h"
#include "clock.h"
#include "filter.h"
#include "injection.h"
#include "process_tree.h"
#include "proxy.h"
#include "registers.h"
#include "stores.h"
#include "tasks.h"
#include "watch.h"

#include <err.h>
#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#define SYSCALL_STOP_SIGNAL (SIGTRAP | 0x80) /* PTRACE_O_TRACESYSGOOD marks a stop at a call this way. */
#define HEAD_OF_QUEUE 0

static pid_t turn_holder; /* This is the id of the thread that has the turn, or 0. */

static void enqueue(struct task *task) {
    static uint64_t next_position = HEAD_OF_QUEUE + 1;
    task->state = TASK_QUEUED;
    task->queue_position = next_position++;
}

static void give_up_turn(pid_t tid) {
    if (turn_holder == tid)
        turn_holder = 0;
}

static void forget(pid_t tid) {
    give_up_turn(tid);
    tasks_forget(tid);
}

static void pause_task(struct task *task, bool whole_process) {
    task->state = TASK_PAUSED;
    if (whole_process)
        tasks_hold_process(task->tid);
    injection_report_pause(task->progress.decision.fired, task->tid);
}

static void delay_task(struct task *task) {
    task->state = TASK_DELAYED;
    /* now_ms() rounds down, so without the extra millisecond the delay could end early. */
    task->due_ms = now_ms() + task->progress.decision.delay_ms + 1;
}

/* A call may take long. By its end chaoskit may have disarmed the rule that fired, and armed another at that
 * index, so the firing is reported now and not again. A kill after the call is reported when it happens. */
static void report_before_call(struct task *task) {
    struct decision *decision = &task->progress.decision;
    if (decision->kill_after)
        return;
    injection_report(decision->fired, task->tid);
    decision->fired = 0;
}

/* Lets the thread make its call, and has it stop again at the end. */
static void run_call(struct task *task) {
    report_before_call(task);
    task->state = TASK_IN_CALL;
    if (invocation_holds_turn(&task->invocation)) {
        assert(turn_holder == 0);
        turn_holder = task->tid;
    }
    task_resume(task, 0);
}

/* Stopping the thread again at the call's end would double the cost. This returns true if that is not needed,
 * because the result does not matter, or because the supervisor has made the write itself. */
static bool spare_second_stop(struct task *task) {
    if (!apply_needs_result(&task->invocation, &task->progress))
        return true;
    int64_t written_bytes = proxy_write(&task->invocation);
    if (written_bytes == 0)
        return false;
    registers_skip_call(task->tid, written_bytes);
    task->progress.result = written_bytes;
    return true;
}

static void finish_call(struct task *task, bool kills) {
    if (!task->progress.has_called)
        registers_skip_call(task->tid, task->progress.result);
    injection_report(task->progress.decision.fired, task->tid);
    if (kills)
        injection_kill_all();
    task_resume(task, 0);
}

/* Takes the steps of the call's decision, until one of them has to be waited for. */
static void advance(struct task *task) {
    assert(task->is_decided && task->state == TASK_RUNNING);
    while (true) {
        enum next_step step = apply_decision(&task->invocation, &task->progress);
        switch (step) {
        case NEXT_PAUSE_THREAD:
        case NEXT_PAUSE_PROCESS:
            pause_task(task, step == NEXT_PAUSE_PROCESS);
            return;
        case NEXT_DELAY:
            delay_task(task);
            return;
        case NEXT_CALL:
            if (spare_second_stop(task))
                continue;
            run_call(task);
            return;
        case NEXT_SHORT_CALL:
            task->shortening = shorten_call(&task->invocation, task->progress.decision.kept_bytes);
            run_call(task);
            return;
        case NEXT_RETURN:
        case NEXT_KILL:
            finish_call(task, step == NEXT_KILL);
            return;
        }
    }
}

static void end_receiving(struct task *task) {
    watch_received(task->connection, registers_result(task->tid));
    task->is_receiving = false;
    task->state = TASK_RUNNING;
    task_resume(task, 0);
}

static void end_call(struct task *task) {
    if (task->is_receiving) {
        end_receiving(task);
        return;
    }
    task->progress.result = registers_result(task->tid);
    shorten_undo(&task->invocation, &task->shortening);
    task->state = TASK_RUNNING;
    give_up_turn(task->tid);
    advance(task);
}

/* Records what must be in the trace before the call. Looking for stores may kill the process tree. */
static void record_preceding(const struct invocation *invocation, enum relevance relevance) {
    switch (relevance) {
    case OPERATION:
        if (!op_only_looks(invocation->op.record.kind))
            stores_catch_up(&invocation->op);
        break;
    case TELLS_OTHERS:
        if (!turn_holder) /* The bytes of a write that is under way would be taken for stores. */
            stores_catch_up(NULL);
        if (!process_tree_is_dying())
            connection_note_send(invocation);
        break;
    case MAPS_FILE:
        mappings_watch(&invocation->place);
        break;
    case IRRELEVANT:
        break;
    }
}

/* Decodes the call, and queues it or sets it going. After any wait this runs again, since the directory may
 * have changed meanwhile. */
static void begin_call(struct task *task) {
    struct invocation *invocation = &task->invocation;
    task_select(task);
    enum relevance relevance = decode(invocation, settings.with_reads);
    bool changes_directory = relevance == OPERATION && !op_only_looks(invocation->op.record.kind);
    bool needs_turn = changes_directory || decode_depends_on_names(invocation->call);
    if (task->is_held || (needs_turn && turn_holder)) {
        enqueue(task);
        peer_give_back();
        return;
    }
    task->state = TASK_RUNNING;
    record_preceding(invocation, relevance);
    if (relevance != OPERATION || process_tree_is_dying()) {
        task_resume(task, 0);
        return;
    }
    if (!task->is_decided) {
        task->progress = (struct progress){.decision = rules_decide(&shared->rules, &invocation->op)};
        task->is_decided = true;
    }
    if (task->progress.decision.fired)
        peer_give_back(); /* The thread may now stay stopped, or be killed. */
    advance(task);
}

static struct task *first_in_queue(void) {
    struct task *first = NULL;
    for (struct task *task = tasks_first(); task; task = task->next) {
        if (task->state != TASK_QUEUED || task->is_held)
            continue;
        if (!first || task->queue_position < first->queue_position)
            first = task;
    }
    return first;
}

static void pass_turn(void) {
    while (!turn_holder) {
        struct task *task = first_in_queue();
        if (!task)
            return;
        begin_call(task);
    }
}

void tracer_release(void) {
    for (struct task *task = tasks_first(); task; task = task->next) {
        task->is_held = false;
        if (task->state == TASK_PAUSED) {
            task->state = TASK_QUEUED;
            task->queue_position = HEAD_OF_QUEUE;
        } else if (task->awaits_resume) {
            task_resume(task, task->deferred_signal);
        }
    }
    pass_turn();
}

int tracer_end_delays(void) {
    int64_t wait_ms = -1;
    for (struct task *task = tasks_first(); task; task = task->next) {
        if (task->state != TASK_DELAYED)
            continue;
        int64_t left_ms = task->due_ms - now_ms();
        if (left_ms <= 0) {
            enqueue(task);
            pass_turn();
            return 0; /* That may have begun other delays, so the list must be gone through again. */
        }
        if (wait_ms < 0 || left_ms < wait_ms)
            wait_ms = left_ms;
    }
    return wait_ms;
}

/* A visited thread stops at the entry and the exit of every call, and most of those are of no interest. */
static const struct call *row_of_visited_call(const struct __ptrace_syscall_info *info) {
    if (info->op != PTRACE_SYSCALL_INFO_ENTRY || info->arch != NATIVE_ABI)
        return NULL;
    const struct call *call = call_for(info->entry.nr, info->entry.args, settings.with_reads);
    return call && call->shape != REFUSED ? call : NULL;
}

/* The seccomp filter hands over the number of the row at which it stopped the call. */
static const struct call *row_of_filtered_call(const struct __ptrace_syscall_info *info) {
    static bool has_noted_foreign_call;
    uint32_t row = info->seccomp.ret_data;
    if (row < CALL_COUNT && (uint64_t)CALLS[row].number == info->seccomp.nr)
        return &CALLS[row];
    if (!has_noted_foreign_call)
        trace_note(OP_UNKNOWN, "calls of a 32-bit program", 0);
    has_noted_foreign_call = true;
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
    const struct call *call = call_for(watched->number, arguments, settings.with_reads);
    if (may_receive && call) {
        watch_received(task->connection,
                       1); /* The operation needs the second stop, so this is noted early. */
    } else if (may_receive) {
        task->is_receiving = true;
        task->state = TASK_IN_CALL;
    }
    return call;
}

static const struct call *row_of_call(struct task *task, const struct __ptrace_syscall_info *info) {
    const struct call *watched = row_of_watched_call(info);
    if (watched)
        return watch(task, watched, info->seccomp.args);
    return tasks_are_visited() ? row_of_visited_call(info) : row_of_filtered_call(info);
}

static void enter_call(struct task *task) {
    struct __ptrace_syscall_info info;
    if (ptrace(PTRACE_GET_SYSCALL_INFO, task->tid, sizeof info, &info) < 0) {
        if (errno != ESRCH)
            err(1, "cannot read a system call (Linux 5.3 or later is needed)");
        return;
    }
    const struct call *call = row_of_call(task, &info);
    if (!call) {
        task_resume(task, 0);
        return;
    }
    task->invocation.call = call;
    /* Both kinds of stop have the arguments in the same place. */
    memcpy(task->invocation.arguments, info.entry.args, sizeof task->invocation.arguments);
    task->is_decided = false;
    begin_call(task);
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
    if (event == PTRACE_EVENT_EXEC) {
        after_exec(task->tid);
    } else if (task->state == TASK_IN_CALL && (signal == SYSCALL_STOP_SIGNAL || event == PTRACE_EVENT_EXIT)) {
        end_call(task);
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
    pass_turn();
}
