/* The calls that are paused in the preload library. Their threads wait by themselves, on a word of the shared
 * memory. Calls that the tracer has paused are in tasks.h instead. */
#pragma once
#include "../common/op.h"

#include <sys/types.h>

/* If `process_to_stop` is not 0, all threads of that process are stopped until the release. */
void paused_add(const struct op *op, pid_t process_to_stop);

/* Returns how many releases there have been. A paused thread waits until that number has changed. */
uint32_t paused_release_count(void);

void paused_release(void);

/* Records the paused calls as cancelled, since their processes are being killed, and releases them. */
void paused_cancel(void);
