/* Makes the kernel itself write fewer bytes, by changing the call's arguments while it runs. */
#pragma once
#include "../common/decode.h"

struct shortening {
    bool active;
    uint64_t length_address, length; /* the iovec entry that was cut */
};

struct shortening shorten_call(const struct invocation *invocation, uint64_t kept_bytes);
void shorten_undo(const struct invocation *invocation, struct shortening *shortening);
