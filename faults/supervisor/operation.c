/* A call goes from operation_enter() to begin_call(), where it may be queued for the turn, and on to
 * advance(), which takes the steps that common/apply.c asks for. If the thread makes the call itself,
 * operation_leave() takes it back to advance() at the second stop. Each request of a batch goes the same way,
 * in drive(). */
#include "operation.h"

#include "../common/connection.h"
#include "../common/decode.h"
#include "../common/fence.h"
#include "../common/peer_other.h"
#include "../common/shared.h"
#include "aio.h"
#include "clock.h"
#include "completion.h"
#include "holding.h"
#include "injection.h"
#include "process_tree.h"
#include "proxy.h"
#include "registers.h"
#include "scopes.h"
#include "stores.h"
#include "uring_rings.h"

#include <errno.h>

#define HEAD_OF_QUEUE 0
#define HOLD_POLL_MS 1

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

void operation_forget(pid_t tid) {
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
static void run_call(struct task *task, enum awaited awaited) {
    struct invocation *invocation = &task->invocation;
    const struct record *record = &invocation->op.record;
    bool syncs = kind_is_in(record->kind, KINDS_THAT_SYNC) || (record->flags & FLAG_SYNCED);
    if (syncs && settings.recording)
        holding_notice_sync(task->tid);
    invocation->completes_later = syncs && holding_is_on();
    task->state = TASK_IN_CALL;
    task->awaited = awaited;
    bool takes_descriptor_first = invocation->call->fd == 1 || invocation->call->source_fd == 1;
    if (takes_descriptor_first && invocation->arguments[0] <= record->length)
        task->placeholder = registers_set_placeholder_apart(task->tid, invocation->arguments[0]);
    if (invocation_holds_turn(invocation)) {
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
    task_skip_call(task, written_bytes);
    task->progress.result = written_bytes;
    return true;
}

/* Makes the call or the request, or has it made. Returns false if its end has to be waited for. */
static bool make_call(struct task *task, bool is_short) {
    struct invocation *invocation = &task->invocation;
    uint64_t kept_bytes = is_short ? task->progress.decision.kept_bytes : invocation->op.record.length;
    if (task->batch) {
        task->progress.result = task->batch->perform(task->batch, invocation, kept_bytes);
        return true;
    }
    if (is_short)
        task->shortening = shorten_call(invocation, kept_bytes);
    else if (spare_second_stop(task))
        return true;
    report_before_call(task);
    run_call(task, AWAITS_OPERATION);
    return false;
}

/* The thread now learns that its sync is over. */
static void return_from_sync(struct task *task) {
    struct completion completion = completion_take(&task->invocation);
    completion_record(&completion);
    task->state = TASK_RUNNING;
    task_resume(task, 0);
}

static void hold_back_or_return(struct task *task) {
    if (process_tree_is_dying() || !holding_begin(&task->hold, task->invocation.place.path)) {
        return_from_sync(task);
        return;
    }
    task->state = TASK_HELD_BACK;
    peer_give_back();
}

static void finish_call(struct task *task, bool kills) {
    if (task->batch)
        task->batch->settle(task->batch, &task->invocation, task->progress.result);
    else if (!task->progress.has_called)
        task_skip_call(task, task->progress.result);
    else if (task->progress.decision.fails_close)
        registers_set_result(task->tid, task->progress.result);
    injection_report(task->progress.decision.fired, task->tid);
    if (task->progress.decision.signal)
        process_tree_signal(task->tid, task->progress.decision.signal);
    if (kills)
        injection_kill_all();
    if (task->batch)
        return;
    if (task->invocation.completion.ticket)
        hold_back_or_return(task);
    else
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
        case NEXT_SHORT_CALL:
            if (make_call(task, step == NEXT_SHORT_CALL))
                continue;
            return;
        case NEXT_RETURN:
        case NEXT_KILL:
            finish_call(task, step == NEXT_KILL);
            return;
        }
    }
}

void operation_leave(struct task *task, int64_t result) {
    task->state = TASK_RUNNING;
    if (task->awaited == AWAITS_OUTSIDE_SYNC) {
        if (result == 0)
            hold_back_or_return(task);
        else
            task_resume(task, 0);
        return;
    }
    task_select(task);
    task->progress.result = result;
    shorten_undo(&task->invocation, &task->shortening);
    give_up_turn(task->tid);
    advance(task);
}

/* Records what must be in the trace before the call. Looking for stores may kill the process tree. */
static void record_preceding(const struct invocation *invocation, enum relevance relevance) {
    aio_catch_up();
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
    case SYNCS_OUTSIDE:
    case IRRELEVANT:
        break;
    }
}

/* Lets a call or a request that is no operation take its course. */
static void let_pass(struct task *task, enum relevance relevance) {
    struct invocation *invocation = &task->invocation;
    if (task->batch) {
        task->batch->leave_to_kernel(task->batch, invocation);
    } else if (relevance == SYNCS_OUTSIDE) {
        run_call(task, AWAITS_OUTSIDE_SYNC);
    } else {
        task_resume(task, 0);
    }
}

/* Decodes the call, and queues it or sets it going. After any wait this runs again, since the directory may
 * have changed meanwhile. */
static void begin_call(struct task *task) {
    struct invocation *invocation = &task->invocation;
    task_select(task);
    enum relevance relevance = decode(invocation, settings.looks);
    enum op_kind kind = invocation->op.record.kind;
    bool may_change_directory = relevance == OPERATION && (!op_only_looks(kind) || kind == OP_CLOSE);
    bool needs_turn = may_change_directory || decode_depends_on_names(invocation->call);
    if (task->is_held || (needs_turn && turn_holder)) {
        enqueue(task);
        peer_give_back();
        return;
    }
    task->state = TASK_RUNNING;
    record_preceding(invocation, relevance);
    if (relevance != OPERATION || process_tree_is_dying()) {
        let_pass(task, process_tree_is_dying() ? IRRELEVANT : relevance);
        return;
    }
    if (!task->is_decided) {
        task->progress = (struct progress){.decision = scopes_decide(&invocation->op)};
        task->is_decided = true;
    }
    if (task->progress.decision.fired)
        peer_give_back(); /* The thread may now stay stopped, or be killed. */
    advance(task);
}

static void pass_fence(struct task *task) {
    task_select(task);
    task->is_decided = false;
    task->invocation.may_be_moved_in = false;
    int error = fence_check(&task->invocation);
    if (!error && settings.detail == DETAIL_NOTHING) {
        let_pass(task, IRRELEVANT);
    } else if (!error) {
        begin_call(task);
    } else if (task->batch) {
        task->batch->settle(task->batch, &task->invocation, -error);
    } else {
        task_skip_call(task, -error);
        task_resume(task, 0);
    }
}

/* Takes the thread's batch, if it has one, as far as it goes without a wait. */
static void drive(struct task *task) {
    while (task->batch && task->state == TASK_RUNNING) {
        if (!process_tree_is_dying() && task->batch->next(task->batch, &task->invocation)) {
            pass_fence(task);
            continue;
        }
        task->batch->end(task->batch);
        task->batch = NULL;
        if (process_tree_is_dying())
            task_skip_call(task, 0);
        else if (task->awaited == AWAITS_SUBMISSION)
            task->state = TASK_IN_CALL;
        task_resume(task, 0);
    }
}

void operation_enter(struct task *task) {
    if (task->batch)
        drive(task);
    else
        pass_fence(task);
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

void operation_pass_turn(void) {
    while (!turn_holder) {
        struct task *task = first_in_queue();
        if (!task)
            return;
        begin_call(task);
        drive(task);
    }
}

void operation_release(void) {
    for (struct task *task = tasks_first(); task; task = task->next) {
        task->is_held = false;
        if (task->state == TASK_PAUSED) {
            task->state = TASK_QUEUED;
            task->queue_position = HEAD_OF_QUEUE;
        } else if (task->awaits_resume) {
            task_resume(task, task->deferred_signal);
        }
    }
    operation_pass_turn();
}

static int end_delays(void) {
    int64_t wait_ms = -1;
    for (struct task *task = tasks_first(); task; task = task->next) {
        if (task->state != TASK_DELAYED)
            continue;
        int64_t left_ms = task->due_ms - now_ms();
        if (left_ms <= 0) {
            enqueue(task);
            operation_pass_turn();
            return 0; /* That may have begun other delays, so the list must be gone through again. */
        }
        if (wait_ms < 0 || left_ms < wait_ms)
            wait_ms = left_ms;
    }
    return wait_ms;
}

/* If nothing else can go on, the latest sync returns first. Its thread may be the one that fails to wait for
 * an earlier sync. */
static bool end_holds(void) {
    struct task *latest = NULL;
    for (struct task *task = tasks_first(); task; task = task->next)
        if (task->state == TASK_HELD_BACK && (!latest || task->hold.number > latest->hold.number))
            latest = task;
    if (latest && holding_is_over(&latest->hold))
        return_from_sync(latest);
    return latest != NULL;
}

int operation_end_waits(void) {
    int wait_ms = end_delays();
    bool holds_syncs = end_holds();
    rings_let_go_of_closed();
    bool holds_completions = rings_end_hold();
    return holds_syncs || holds_completions ? HOLD_POLL_MS : wait_ms;
}
