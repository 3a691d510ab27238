#include "tracer.h"

#include "../common/effect.h"
#include "../common/shared.h"
#include "../common/trace.h"
#include "filter.h"
#include "injection.h"
#include "process_tree.h"
#include "proxy.h"
#include "registers.h"
#include "shorten.h"

#include <err.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FIRST_RESTART_CODE 512 /* the kernel's private "run this call again" results */

#define MAX_HANDLES 256

enum state { RUNNING, QUEUED, PAUSED, DELAYED, IN_CALL };

static struct task {
    struct task *next;
    pid_t tid;
    int handle; /* for proxy.h; 0 until it is needed */
    enum state state;
    uint64_t ticket;  /* its place in the queue for the turn */
    int64_t due_ms;   /* when its delay ends */
    bool frozen;      /* its process is paused */
    bool owed_resume; /* it stopped while frozen */
    int owed_signal;
    bool decided; /* the rules have counted its call */
    struct decision decision;
    struct shortening shortening;
    struct invocation invocation;
} *tasks, *turn;

static uint64_t tickets;
static int open_handles;
static bool visiting; /* without a filter, every call stops */

static struct task *task_of(pid_t tid) {
    struct task *task = tasks;
    while (task && task->tid != tid)
        task = task->next;
    if (task)
        return task;
    if (!(task = calloc(1, sizeof *task)))
        err(1, "cannot follow thread %d", tid);
    task->tid = task->invocation.tid = tid;
    task->next = tasks;
    return tasks = task;
}

static void forget(pid_t tid) {
    for (struct task **link = &tasks, *task; (task = *link); link = &task->next)
        if (task->tid == tid) {
            if (turn == task)
                turn = NULL;
            *link = task->next;
            if (task->handle > 0) {
                close(task->handle);
                open_handles--;
            }
            free(task);
            return;
        }
}

static bool seize(pid_t tid, long options) {
    options |= PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK |
               PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT;
    return !ptrace(PTRACE_SEIZE, tid, 0, options) && task_of(tid);
}

bool tracer_attach(pid_t pid) {
    return seize(pid, PTRACE_O_TRACESECCOMP | PTRACE_O_EXITKILL);
}

bool tracer_visit(pid_t tid) {
    visiting = true;
    return seize(tid, 0) && !ptrace(PTRACE_INTERRUPT, tid, 0, 0);
}

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void resume(struct task *task, int signal) {
    peer_give_back();
    task->owed_resume = task->frozen && task->state != IN_CALL && !shared->dying;
    task->owed_signal = signal;
    if (!task->owed_resume)
        ptrace(task->state == IN_CALL || visiting ? PTRACE_SYSCALL : PTRACE_CONT, task->tid, 0, signal);
}

void tracer_kill_all(void) {
    for (struct task *task = tasks; task; task = task->next)
        kill(task->tid, SIGKILL);
    for (struct task *task = tasks; task; task = task->next) {
        if (task->state == PAUSED)
            effect_record(&task->invocation, -ECANCELED);
        if (task->state != IN_CALL)
            task->state = RUNNING;
        if (task->owed_resume) /* it may stand at its exit, where a signal moves nothing */
            resume(task, 0);
    }
}

static void freeze_process(pid_t tid) {
    pid_t process = family_process_of(tid);
    for (struct task *task = tasks; task; task = task->next)
        if (family_process_of(task->tid) == process) {
            task->frozen = true;
            if (task->state == RUNNING)
                ptrace(PTRACE_INTERRUPT, task->tid, 0, 0);
        }
}

static void end_call(struct task *task, int64_t result) {
    shorten_undo(&task->invocation, &task->shortening);
    task->state = RUNNING;
    if (turn == task)
        turn = NULL;
    if (result > -FIRST_RESTART_CODE)
        effect_record(&task->invocation, result);
    if (task->decision.kill_after) {
        injection_report(&task->decision, task->tid);
        injection_kill_all();
    }
    resume(task, 0);
}

static void apply_decision(struct task *task) {
    struct invocation *it = &task->invocation;
    struct decision *decision = &task->decision;
    int64_t written;
    if (decision->fired)
        it->op.is.flags |= FLAG_FAULTED;
    if (decision->fired)
        peer_give_back(); /* the thread may stay stopped, or be killed */
    if (decision->pause) {
        task->state = PAUSED;
        if (decision->freeze)
            freeze_process(task->tid);
        injection_report(decision, task->tid);
        return;
    }
    if (decision->delay_ms) {
        task->state = DELAYED;
        task->due_ms = now_ms() + decision->delay_ms + 1;
        decision->delay_ms = 0;
        return;
    }
    if (!decision->kill_after)
        injection_report(decision, task->tid);
    if (decision->kill) {
        effect_record(it, -ECANCELED);
        injection_kill_all();
    } else if (decision->error) {
        registers_skip_call(task->tid, -decision->error);
        end_call(task, -decision->error);
    } else if ((written = proxy_write(it))) {
        registers_skip_call(task->tid, written);
        end_call(task, written);
    } else if (op_only_looks(it->op.is.kind) && !decision->kill_after) {
        end_call(task, 0); /* its result changes nothing, so it needs no second stop */
    } else {
        if (decision->cut_bytes && it->call->length) {
            task->shortening = shorten_call(it, decision->cut_bytes);
            it->op.is.flags |= FLAG_CUT;
        }
        task->state = IN_CALL;
        if (!it->may_block && !op_only_looks(it->op.is.kind))
            turn = task;
        resume(task, 0);
    }
}

/* Runs again when a queued or paused call goes on, since the directory may have changed meanwhile. */
static void begin_call(struct task *task) {
    struct invocation *it = &task->invocation;
    peer_give_back();
    if (!task->handle && open_handles < MAX_HANDLES && (task->handle = proxy_open(task->tid)) > 0)
        open_handles++;
    peer_handle = task->handle > 0 ? task->handle : -1;
    enum relevance relevance = decode(it, shared->with_reads);
    bool changes = relevance == OPERATION && !op_only_looks(it->op.is.kind);
    if (task->frozen || (turn && (changes || decode_depends_on_names(it->call)))) {
        task->state = QUEUED;
        task->ticket = tickets++;
        peer_give_back();
        return;
    }
    task->state = RUNNING;
    if (!turn && (changes || relevance == TELLS_OTHERS))
        injection_notice_stores(changes ? &it->op : NULL);
    if (relevance == TELLS_OTHERS && !shared->dying && S_ISSOCK(it->place.status.st_mode))
        trace_note(OP_SEND, "", 0);
    if (shared->dying || relevance != OPERATION) {
        resume(task, 0);
        return;
    }
    if (!task->decided)
        task->decision = rules_decide(&shared->rules, &it->op);
    task->decided = true;
    apply_decision(task);
}

static void pass_turn(void) {
    while (!turn) {
        struct task *first = NULL;
        for (struct task *task = tasks; task; task = task->next)
            if (task->state == QUEUED && !task->frozen && (!first || task->ticket < first->ticket))
                first = task;
        if (!first)
            return;
        begin_call(first);
    }
}

void tracer_release(void) {
    for (struct task *task = tasks; task; task = task->next) {
        task->frozen = false;
        if (task->state == PAUSED) {
            task->decision.pause = false;
            task->state = QUEUED;
            task->ticket = 0;
        } else if (task->owed_resume) {
            resume(task, task->owed_signal);
        }
    }
    pass_turn();
}

int tracer_end_delays(void) {
    int64_t wait_ms = -1;
    for (struct task *task = tasks; task; task = task->next) {
        int64_t left_ms = task->state == DELAYED ? task->due_ms - now_ms() : -1;
        if (task->state == DELAYED && left_ms <= 0) {
            task->state = QUEUED;
            task->ticket = tickets++;
            pass_turn();
            return 0; /* that may have begun other delays */
        }
        if (left_ms > 0 && (wait_ms < 0 || left_ms < wait_ms))
            wait_ms = left_ms;
    }
    return wait_ms;
}

static const struct call *row_of(const struct __ptrace_syscall_info *info) {
    static bool saw_foreign_call;
    uint32_t row = info->seccomp.ret_data;
    if (visiting) {
        bool enters = info->op == PTRACE_SYSCALL_INFO_ENTRY && info->arch == NATIVE_ABI;
        const struct call *call =
            enters ? call_for(info->entry.nr, info->entry.args, shared->with_reads) : NULL;
        return call && call->shape != REFUSED ? call : NULL;
    }
    if (row < CALL_COUNT && (uint64_t)CALLS[row].number == info->seccomp.nr)
        return &CALLS[row];
    if (!saw_foreign_call)
        trace_note(OP_UNKNOWN, "calls of a 32-bit program", 0);
    saw_foreign_call = true;
    return NULL;
}

static void enter(struct task *task) {
    struct __ptrace_syscall_info info;
    if (ptrace(PTRACE_GET_SYSCALL_INFO, task->tid, sizeof info, &info) < 0) {
        if (errno != ESRCH)
            err(1, "cannot read a system call (Linux 5.3 or later is needed)");
        return;
    }
    if (!(task->invocation.call = row_of(&info))) {
        resume(task, 0);
        return;
    }
    memcpy(task->invocation.arguments, info.entry.args, sizeof info.entry.args);
    task->decided = false;
    begin_call(task);
}

/* An exec gives the calling thread the leader's id, and the leader vanishes without a report. */
static void after_exec(pid_t tid) {
    unsigned long former = tid;
    ptrace(PTRACE_GETEVENTMSG, tid, 0, &former);
    forget(former);
    forget(tid);
    resume(task_of(tid), 0);
}

static void handle_stop(struct task *task, int signal, int event) {
    if (event == PTRACE_EVENT_EXEC) {
        after_exec(task->tid);
    } else if (task->state == IN_CALL && (signal == (SIGTRAP | 0x80) || event == PTRACE_EVENT_EXIT)) {
        end_call(task, registers_result(task->tid));
    } else if (event == PTRACE_EVENT_EXIT || shared->dying) {
        task->state = RUNNING;
        resume(task, 0);
    } else if (event == PTRACE_EVENT_SECCOMP || signal == (SIGTRAP | 0x80)) {
        enter(task);
    } else if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
        ptrace(PTRACE_LISTEN, task->tid, 0, 0); /* job control: it stays stopped until SIGCONT */
    } else {
        resume(task, event ? 0 : signal);
    }
}

void tracer_handle(pid_t tid, int status) {
    if (!WIFSTOPPED(status)) {
        forget(tid);
    } else {
        if (shared->dying) /* it was born too late for the first round */
            kill(tid, SIGKILL);
        handle_stop(task_of(tid), WSTOPSIG(status), status >> 16);
    }
    pass_turn();
}
