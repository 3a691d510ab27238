/* Makes the program's call, with the mark that tells the guard's filter that the library has seen it. Each
 * function returns the kernel's result, which is a negative errno on failure. */
#pragma once
#include "../common/invocation.h"

long marked_call(const struct invocation *invocation);

/* The thread can be cancelled while this blocks, as it can in libc. It must hold no mutex of ours. */
long marked_call_cancellable(const struct invocation *invocation);

/* Makes a write of only the first `kept_bytes`. */
long marked_call_shortened(const struct invocation *invocation, uint64_t kept_bytes);
