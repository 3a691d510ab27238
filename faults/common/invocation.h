/* One system call of one thread, on its way through the common code: fence.c keeps it from the user's files,
 * decode.c finds its operation, rules.c decides on that, apply.c carries the decision out, and effect.c
 * records what came of it. */
#pragma once
#include "calls.h"
#include "place.h"

#include <sys/types.h>

struct invocation {
    /* Whoever has caught the call sets these. */
    const struct call *call;
    pid_t tid;
    uint64_t arguments[6];
    /* The descriptor in the arguments is one of this process's own, and not the thread's. So is the result of
     * an open. */
    bool has_own_descriptor;
    /* The program learns only later that the call is complete. effect.c then leaves a `completion`. */
    bool completes_later;

    /* decode() sets these. */
    struct op op;
    struct place place;
    struct place source;  /* This is the old name in a rename or link, or the file that a copy reads. */
    bool may_block;       /* The call may wait for another process. */
    bool may_be_moved_in; /* It changes or syncs a file outside whose durability is followed. */

    /* This is to be recorded, with the operation's path, when the program can know that the call is complete.
     * Its ticket is 0 if there is nothing to record. */
    struct record completion;
};

/* Returns the argument that a row of the table names by `number`, or 0 if the call has no such argument. */
static inline uint64_t argument(const struct invocation *invocation, int number) {
    assert(number >= 0 && number <= 6);
    return number ? invocation->arguments[number - 1] : 0;
}

static inline int call_flags(const struct invocation *invocation) {
    return argument(invocation, invocation->call->flags) | invocation->call->implied_flags;
}

/* Says whether other operations must wait while this call runs. One that may block must not hold the turn,
 * since the process that it waits for may need it. Nor must a sync, or a program that fails to wait for one
 * would be made to. */
static inline bool invocation_holds_turn(const struct invocation *invocation) {
    enum op_kind kind = invocation->op.record.kind;
    return !invocation->may_block && !op_only_looks(kind) && !kind_is_in(kind, KINDS_THAT_SYNC);
}
