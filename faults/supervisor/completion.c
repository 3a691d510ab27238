/* Keeps a record and its path until it is due. */
#include "completion.h"

#include "../common/trace.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

struct completion completion_take(struct invocation *invocation) {
    if (!invocation->completion.ticket)
        return (struct completion){0};
    struct completion taken = {.record = invocation->completion, .path = strdup(invocation->op.path)};
    if (!taken.path)
        err(1, "cannot follow a request");
    invocation->completion.ticket = 0;
    return taken;
}

void completion_record(struct completion *completion) {
    static struct op op;
    if (!completion->path)
        return;
    op.record = completion->record;
    strcpy(op.path, completion->path);
    trace_append(&op, NULL, 0);
    free(completion->path);
    completion->path = NULL;
}
