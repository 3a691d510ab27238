/* Turns a system call that is about to run into an operation on the directory. The tracer, the preload
 * library and the guard do this with each call that the fence has let through. */
#pragma once
#include "invocation.h"

enum relevance {
    /* The call does not concern the directory. A call that is bound to fail, like removing what is not there,
     * is irrelevant too, so that it does not shift the ids of the points after it. */
    IRRELEVANT,
    /* It writes to a pipe, socket or terminal, so it may be an acknowledgement. */
    TELLS_OTHERS,
    /* It is no operation, but from now on stores may change the file at `place`. */
    MAPS_FILE,
    /* It syncs a file outside, which may be moved in later. Tell outside_note() once it has succeeded. */
    SYNCS_OUTSIDE,
    OPERATION,
};

/* A call may be decoded again, after a wait in which the directory may have changed. */
enum relevance decode(struct invocation *invocation, uint32_t looks);

/* Says whether decoding this call needs the turn even if it seems irrelevant. While another operation runs,
 * a name that was not found may still appear. */
static inline bool decode_depends_on_names(const struct call *call) {
    return (call->path && call->kind != OP_OPEN) || call->shape == MAPS;
}
