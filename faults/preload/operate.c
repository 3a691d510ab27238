/* Pauses, delays or makes a call in the calling thread, as common/apply.c asks. advance() in
 * supervisor/tracer.c takes the same steps from outside, where it must not block. */
#include "operate.h"

#include "../common/apply.h"
#include "../common/client.h"
#include "../common/decode.h"
#include "export.h"
#include "marked.h"

#include <errno.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define UNKNOWN_THREAD (-1)

/* In the FUSE daemon, this is the thread whose request is being served. Elsewhere it is 0. */
static _Thread_local pid_t served_tid;

/* chaoskit/interpose/fuse/binding.py calls this for each request. `tid` is 0 for a request that the kernel
 * makes by itself, and not for a thread. */
EXPORTED void chaoskit_act_for(pid_t tid) {
    served_tid = tid ? tid : UNKNOWN_THREAD;
}

bool operate_is_in_fuse_daemon(void) {
    return served_tid != 0;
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
    request->tid = operate_is_in_fuse_daemon() ? served_tid : invocation->tid;
    return send_request();
}

static void pause_call(enum request_kind kind, const struct invocation *invocation, uint64_t fired) {
    prctl(PR_SET_PTRACER, settings.chaoskit_pid); /* This lets in the gdb that chaoskit may start. */
    uint32_t releases = send_firing(kind, invocation, fired);
    shared_unlock(&shared->turn);
    client_await_release(releases);
    shared_lock(&shared->turn);
}

static void delay_call(int delay_ms) {
    struct timespec left = {.tv_sec = delay_ms / 1000, .tv_nsec = delay_ms % 1000 * 1000000};
    shared_unlock(&shared->turn);
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
    shared_lock(&shared->turn);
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
        switch (step) {
        case NEXT_PAUSE_THREAD:
            pause_call(REQUEST_PAUSE_THREAD, invocation, decision->fired);
            break;
        case NEXT_PAUSE_PROCESS:
            pause_call(REQUEST_PAUSE_PROCESS, invocation, decision->fired);
            break;
        case NEXT_DELAY:
            delay_call(decision->delay_ms);
            break;
        case NEXT_CALL:
        case NEXT_SHORT_CALL:
            progress->result = make_call(invocation, step, decision->kept_bytes);
            continue;
        case NEXT_RETURN:
            if (decision->fired && rules_unreported(&shared->rules, decision->fired))
                send_firing(REQUEST_REPORT, invocation, decision->fired);
            return progress->result;
        case NEXT_KILL:
            send_firing(REQUEST_KILL, invocation, decision->fired);
            return operate_cancel();
        }
        /* The thread has waited without the turn, so anything may have changed. */
        if (shared->dying)
            return operate_cancel();
        if (decode(invocation, settings.with_reads) != OPERATION)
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
