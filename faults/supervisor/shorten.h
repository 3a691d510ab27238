/* Cuts a traced thread's write short. The call's arguments are changed while it runs, so that the kernel
 * itself writes fewer bytes, and they are put back before the program can see that. */
#pragma once
#include "../common/invocation.h"

/* This is what has to be put back. */
struct shortening {
    bool is_active;
    uint64_t part_length_address; /* This is the iov_len that was changed in a vectored write, or else 0. */
    uint64_t part_length;
};

struct shortening shorten_call(const struct invocation *invocation, uint64_t kept_bytes);

/* This does nothing if the call was not shortened. */
void shorten_undo(const struct invocation *invocation, struct shortening *shortening);
