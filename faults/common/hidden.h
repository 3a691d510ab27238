/* Notes in the trace that a call could not be looked into, which makes the run inconclusive. */
#pragma once

enum hidden_reason {
    NOT_HIDDEN,
    HIDDEN_BY_PROCESS,
    HIDDEN_BY_SANDBOX,
    HIDDEN_BY_LONG_PATH,
    HIDDEN_BY_LACK_OF_MEMORY,
};

void note_hidden(enum hidden_reason reason);

/* Returns what chaoskit says it can't follow, with the remedy. */
const char *hidden_text(enum hidden_reason reason);

/* Returns why this thread has last failed to look into a call, and forgets that. */
enum hidden_reason take_hidden_reason(void);
