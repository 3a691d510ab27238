/* The end of an operation that the program has not heard of yet. See `completion` in common/invocation.h. */
#pragma once
#include "../common/invocation.h"

struct completion {
    struct record record;
    char *path;            /* This is NULL if there is nothing to record. */
    struct place *outside; /* If it is set, the operation is on this file, and goes to outside_note(). */
};

/* Takes what the invocation has left, which may be nothing. */
struct completion completion_take(struct invocation *invocation);

/* Adds it to the trace. A second call does nothing. */
void completion_record(struct completion *completion);
