/* Holds the texts of the notes about hidden calls, for locate.c, effect.c and peer_other.c. */
#include "hidden.h"

#include "trace.h"

static const char *const TEXTS[] = {
    [HIDDEN_BY_PROCESS] = "calls of a process that forbids inspection (PR_SET_DUMPABLE)",
    [HIDDEN_BY_LONG_PATH] = "a call on a path longer than PATH_MAX",
    [HIDDEN_BY_LACK_OF_MEMORY] = "a call that there was no memory left to look into",
};

static _Thread_local enum hidden_reason last_reason;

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
