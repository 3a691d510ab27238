/* Carries out the rules' decision on a call, the same way for the tracer and for the preload library.
 *
 * The tracer serves many threads and must never block, while the library waits in the calling thread. So
 * apply_decision() does no waiting itself. It says what is to be done next, and is called again once that is
 * done, until it says NEXT_RETURN or NEXT_KILL. */
#pragma once
#include "invocation.h"
#include "rules.h"

enum next_step {
    /* Report the firing, and hold the thread, or all threads of its process, until chaoskit releases them.
     * Wait without the turn. Then decode the call again, since the directory may have changed. */
    NEXT_PAUSE_THREAD,
    NEXT_PAUSE_PROCESS,
    /* Wait likewise for the decision's `delay_ms`, but report nothing yet. */
    NEXT_DELAY,
    /* Make the call, whole or with only the decision's `kept_bytes`, and put what it returns in `result`. */
    NEXT_CALL,
    NEXT_SHORT_CALL,
    /* The operation is in the trace. Report any firing that is still unreported, and then give `result` to
     * the program, or kill the process tree. */
    NEXT_RETURN,
    NEXT_KILL,
};

/* This is how far a decision has been carried out. It starts with the decision, and zeros for the rest. */
struct progress {
    struct decision decision;
    bool has_paused, has_delayed, has_called;
    int64_t result;
};

enum next_step apply_decision(struct invocation *invocation, struct progress *progress);

/* Says whether anything depends on the end of the call. If not, NEXT_CALL may be taken as done at once. */
bool apply_needs_result(const struct invocation *invocation, const struct progress *progress);
