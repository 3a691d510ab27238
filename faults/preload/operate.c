/* Pauses, delays or makes a call in the calling thread, as common/apply.c asks. advance() in
 * supervisor/tracer.c takes the same steps from outside, where it must not block. */
#include "operate.h"

#include "../common/apply.h"
#include "../common/client.h"
#include "../common/decode.h"
#include "../common/kernel.h"
#include "daemon.h"
#include "marked.h"

#include <errno.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

/* A signal that is due waits here until its thread has left the library. */
static _Thread_local struct {
    int number;
    uint64_t fired;
} due_signal;

bool operate_is_in_fuse_daemon(void) {
    return daemon_served_thread() != 0;
}

long operate_cancel(void) {
    if (!operate_is_in_fuse_daemon())
        kill(getpid(), SIGKILL);
    return -ECANCELED;
}

/* Sends one of the requests that report a firing, and returns the answer. */
static uint32_t send_firing(enum request_kind kind, const struct invocation *invocation, uint64_t fired) {
    struct request *request = begin_request(kind);
    request_set_op(request, &invocation->op);
    request->fired = fired;
    request->tid = operate_is_in_fuse_daemon() ? daemon_served_thread() : invocation->tid;
    return send_request();
}

/* This and the next return false if the call is not to be made after all. */
static bool pause_call(enum request_kind kind, const struct invocation *invocation, uint64_t fired) {
    prctl(PR_SET_PTRACER, settings.chaoskit_pid); /* This lets in the gdb that chaoskit may start. */
    unsigned wait = daemon_begin_wait();
    uint32_t releases = send_firing(kind, invocation, fired);
    shared_unlock(&shared->turn);
    client_await_release(releases);
    shared_lock(&shared->turn);
    return daemon_end_wait(wait);
}

static bool delay_call(int delay_ms) {
    struct timespec left = {.tv_sec = delay_ms / 1000, .tv_nsec = delay_ms % 1000 * 1000000};
    unsigned wait = daemon_begin_wait();
    shared_unlock(&shared->turn);
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
    shared_lock(&shared->turn);
    return daemon_end_wait(wait);
}

static long make_call(const struct invocation *invocation, enum next_step step, uint64_t kept_bytes) {
    bool holds_turn = invocation_holds_turn(invocation);
    if (!holds_turn)
        shared_unlock(&shared->turn);
    long result =
        step == NEXT_SHORT_CALL ? marked_call_shortened(invocation, kept_bytes) : marked_call(invocation);
    if (!holds_turn)
        shared_lock(&shared->turn);
    return result;
}

static long follow_decision(struct invocation *invocation, struct progress *progress) {
    const struct decision *decision = &progress->decision;
    while (true) {
        enum next_step step = apply_decision(invocation, progress);
        bool goes_on = true;
        switch (step) {
        case NEXT_PAUSE_THREAD:
            goes_on = pause_call(REQUEST_PAUSE_THREAD, invocation, decision->fired);
            break;
        case NEXT_PAUSE_PROCESS:
            goes_on = pause_call(REQUEST_PAUSE_PROCESS, invocation, decision->fired);
            break;
        case NEXT_DELAY:
            goes_on = delay_call(decision->delay_ms);
            break;
        case NEXT_CALL:
        case NEXT_SHORT_CALL:
            progress->result = make_call(invocation, step, decision->kept_bytes);
            continue;
        case NEXT_RETURN:
            due_signal.number = decision->signal;
            due_signal.fired = decision->fired;
            daemon_note_fired(decision->fired);
            if (!decision->signal && decision->fired && rules_unreported(&shared->rules, decision->fired))
                send_firing(REQUEST_REPORT, invocation, decision->fired);
            return progress->result;
        case NEXT_KILL:
            send_firing(REQUEST_KILL, invocation, decision->fired);
            return operate_cancel();
        }
        /* The thread has waited without the turn, so anything may have changed. */
        if (shared->dying)
            return operate_cancel();
        if (!goes_on)
            return -EIO;
        if (decode(invocation, settings.looks) != OPERATION)
            return marked_call(invocation);
        client_catch_up(&invocation->op);
    }
}

long operate(struct invocation *invocation) {
    struct progress progress = {0};
    client_catch_up(&invocation->op);
    /* The FUSE daemon still serves what the kernel sends for a dying program, but no rule applies to that. */
    if (!shared->dying)
        progress.decision = rules_decide(&shared->rules, &invocation->op);
    else if (!operate_is_in_fuse_daemon())
        return operate_cancel();
    return follow_decision(invocation, &progress);
}

/* The signal may be meant for this very thread, whose handler must not find the request's lock held. */
void operate_send_due_signal(void) {
    if (!due_signal.number)
        return;
    sigset_t all, former;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &former);
    struct request *request = begin_request(REQUEST_SIGNAL);
    request->op.record = (struct record){.length = due_signal.number};
    request->fired = due_signal.fired;
    request->tid = operate_is_in_fuse_daemon() ? daemon_served_thread() : kernel_thread_id();
    due_signal.number = 0;
    send_request();
    pthread_sigmask(SIG_SETMASK, &former, NULL);
}
