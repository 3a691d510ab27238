/* Turns a system call that is about to run into an operation on the directory. */
#pragma once
#include "calls.h"
#include "locate.h"

struct invocation {
    const struct call *call;
    pid_t tid;
    uint64_t arguments[6];
    struct op op;
    struct place place, source;
    bool may_block; /* waits for another process, so it must not hold the turn */
};

enum relevance {
    IRRELEVANT,
    TELLS_OTHERS, /* a write to a pipe, socket or terminal: perhaps an acknowledgement */
    OPERATION,
};

/* A call that is bound to fail, like removing what isn't there, is irrelevant: it must not shift ids. */
enum relevance decode(struct invocation *invocation, bool with_reads);

/* While another call runs, what such a call finds is in flux: even a name that it missed may appear. */
static inline bool decode_depends_on_names(const struct call *call) {
    return (call->path && call->kind != OP_OPEN) || call->shape == MAPS;
}

static inline uint64_t argument(const struct invocation *invocation, int number) {
    return number ? invocation->arguments[number - 1] : 0;
}
