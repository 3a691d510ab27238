/* Keeps a record and its path until it is due. */
#include "completion.h"

#include "../common/outside.h"
#include "../common/trace.h"
#include "fatal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A write is noted again at its end, so that a sync which began before that is not taken to cover it. */
static struct completion take_outside(struct invocation *invocation) {
    struct completion taken = {.record = invocation->op.record,
                               .path = strdup(invocation->place.path),
                               .outside = malloc(sizeof *taken.outside)};
    if (!taken.path || !taken.outside)
        fatal(errno, "cannot follow a request");
    *taken.outside = invocation->place;
    invocation->may_be_moved_in = false;
    return taken;
}

struct completion completion_take(struct invocation *invocation) {
    if (invocation->may_be_moved_in)
        return take_outside(invocation);
    if (!invocation->completion.ticket)
        return (struct completion){0};
    struct completion taken = {.record = invocation->completion, .path = strdup(invocation->op.path)};
    if (!taken.path)
        fatal(errno, "cannot follow a request");
    invocation->completion.ticket = 0;
    return taken;
}

void completion_record(struct completion *completion) {
    static struct op op;
    if (!completion->path)
        return;
    op.record = completion->record;
    strcpy(op.path, completion->path);
    if (completion->outside)
        outside_note(&op.record, completion->outside);
    else
        trace_append(&op, NULL, 0);
    free(completion->outside);
    free(completion->path);
    completion->path = NULL;
}
