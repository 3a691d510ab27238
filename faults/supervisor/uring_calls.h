/* Says which system call a request of io_uring stands for. */
#pragma once
#include "../common/invocation.h"
#include "uring_abi.h"

/* Sets the invocation's call and arguments. Returns false if the request can neither change a file nor tell
 * anyone anything. */
bool uring_translate(const struct entry *entry, struct invocation *invocation);
