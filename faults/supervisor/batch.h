/* The requests that one call of io_uring or Linux AIO submits. While the thread is stopped at that call,
 * operation.c takes each request through the fence, the decoder and the rules, as if it were a system call.
 *
 * The supervisor carries out an operation itself, so that it has its exact place in the trace and can be
 * given any fault. Only its completion comes later. uring_batch.c and aio.c implement this. */
#pragma once
#include "../common/invocation.h"

struct batch {
    /* Fills in the call and the arguments of the next request. Returns false if there is none. */
    bool (*next)(struct batch *batch, struct invocation *invocation);
    /* Carries the request out, with only `kept_bytes` of a write, and returns as the system call would. */
    int64_t (*perform)(struct batch *batch, struct invocation *invocation, uint64_t kept_bytes);
    /* Each request ends in one of these two: the program is to get this result, or the kernel's own. */
    void (*settle)(struct batch *batch, struct invocation *invocation, int64_t result);
    void (*leave_to_kernel)(struct batch *batch, struct invocation *invocation);
    /* Frees the batch. The thread's call may run after this. */
    void (*end)(struct batch *batch);
};
