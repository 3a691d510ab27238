/* Holds the texts of the notes about hidden calls, for locate.c, effect.c and peer_other.c. */
#include "hidden.h"

#include "trace.h"

static const char *const TEXTS[] = {
    [HIDDEN_BY_PROCESS] =
        "the calls of a process that forbids inspection, since its program can't be read or "
        "has used PR_SET_DUMPABLE (make it readable, or run chaoskit as root)",
    [HIDDEN_BY_SANDBOX] =
        "any call, since this machine refuses process_vm_readv (allow that in the container's "
        "seccomp profile, and set kernel.yama.ptrace_scope to 0 or 1)",
    [HIDDEN_BY_LONG_PATH] = "a call on a path longer than PATH_MAX (use shorter paths)",
    [HIDDEN_BY_LACK_OF_MEMORY] = "a call that there was no memory left to look into",
};

static _Thread_local enum hidden_reason last_reason;

const char *hidden_text(enum hidden_reason reason) {
    return TEXTS[reason];
}

enum hidden_reason take_hidden_reason(void) {
    enum hidden_reason reason = last_reason;
    last_reason = NOT_HIDDEN;
    return reason;
}

void note_hidden(enum hidden_reason reason) {
    /* Every call of a process may be hidden for the same reason, and one note for them is enough. */
    static const char *last_text;
    const char *text = TEXTS[reason];
    last_reason = reason;
    if (text == last_text)
        return;
    last_text = text;
    trace_note(OP_UNKNOWN, text, 0);
}
