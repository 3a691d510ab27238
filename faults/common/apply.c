/* The one place that knows the order of a decision's parts: pause, delay, kill, fail, cut, kill after.
 * A signal is left to the caller, which sends it last. */
#include "apply.h"

#include "discard.h"
#include "effect.h"
#include "unflushed.h"

#include <errno.h>

/* These are the kernel's ERESTARTSYS and ERESTART_RESTARTBLOCK. A tracer sees an errno of this range when a
 * signal has interrupted a call. Higher ones, such as the ENOTSUPP of NFS, are real failures. */
#define FIRST_RESTART_ERRNO 512
#define LAST_RESTART_ERRNO 516

/* A clone has no length to shorten. After a wait, a write may also have become too short to be cut. */
static bool can_be_cut(const struct invocation *invocation, uint64_t kept_bytes) {
    return kept_bytes > 0 && kept_bytes < invocation->op.record.length && invocation->call->length;
}

static void record_outcome(struct invocation *invocation, struct progress *progress) {
    if (progress->decision.fails_close && progress->has_called) {
        progress->result = -EIO;
        effect_record(invocation, progress->result);
        return;
    }
    if (-progress->result >= FIRST_RESTART_ERRNO && -progress->result <= LAST_RESTART_ERRNO)
        return; /* The call is recorded when it runs again. */
    /* The tracer does not wait for the result of an open, read or lock. So that all traces agree, such a
     * call counts as a success whenever it was made. */
    bool counts_as_success = progress->has_called && op_only_looks(invocation->op.record.kind);
    effect_record(invocation, counts_as_success ? 0 : progress->result);
}

enum next_step apply_decision(struct invocation *invocation, struct progress *progress) {
    struct decision *decision = &progress->decision;
    struct record *record = &invocation->op.record;
    assert(!progress->has_called || !(decision->kill_before || decision->error));
    if (decision->fired)
        record->flags |= FLAG_FAULTED;

    if ((decision->pause_thread || decision->pause_process) && !progress->has_paused) {
        progress->has_paused = true;
        return decision->pause_process ? NEXT_PAUSE_PROCESS : NEXT_PAUSE_THREAD;
    }
    if (decision->delay_ms > 0 && !progress->has_delayed) {
        progress->has_delayed = true;
        return NEXT_DELAY;
    }
    if (!progress->has_called && kind_is_in(record->kind, KINDS_THAT_SYNC) &&
        unflushed_take_error(record->inode)) {
        record->flags |= FLAG_FAULTED;
        decision->error = EIO;
    }
    if (decision->kill_before) {
        progress->result = -ECANCELED;
    } else if (decision->error) {
        progress->result = -(int64_t)decision->error;
    } else if (!progress->has_called) {
        progress->has_called = true;
        effect_begin(invocation);
        if (decision->fails_close)
            discard_writes(invocation);
        if (!can_be_cut(invocation, decision->kept_bytes))
            return NEXT_CALL;
        record->flags |= FLAG_CUT;
        return NEXT_SHORT_CALL;
    }
    record_outcome(invocation, progress);
    return decision->kill_before || decision->kill_after ? NEXT_KILL : NEXT_RETURN;
}

bool apply_needs_result(const struct invocation *invocation, const struct progress *progress) {
    return !op_only_looks(invocation->op.record.kind) || progress->decision.kill_after ||
           progress->decision.fails_close;
}
