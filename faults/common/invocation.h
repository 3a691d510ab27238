/* One system call of one thread, on its way through the common code: decode.c finds its operation, rules.c
 * decides on that, apply.c carries the decision out, and effect.c records what came of it. */
#pragma once
#include "calls.h"
#include "place.h"

#include <sys/types.h>

struct invocation {
    /* Whoever has caught the call sets these. */
    const struct call *call;
    pid_t tid;
    uint64_t arguments[6];

    /* decode() sets these. */
    struct op op;
    struct place place;
    struct place source; /* This is the old name in a rename or link, or the file that a copy reads. */
    bool may_block;      /* The call may wait for another process. */
};

/* Returns the argument that a row of the table names by `number`, or 0 if the call has no such argument. */
static inline uint64_t argument(const struct invocation *invocation, int number) {
    assert(number >= 0 && number <= 6);
    return number ? invocation->arguments[number - 1] : 0;
}

/* Says whether other operations must wait while this call runs. One that may block must not hold the turn,
 * since the process that it waits for may need it. */
static inline bool invocation_holds_turn(const struct invocation *invocation) {
    return !invocation->may_block && !op_only_looks(invocation->op.record.kind);
}
