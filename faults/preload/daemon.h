/* What the library and the FUSE daemon tell each other. In any other process all this is idle.
 * chaoskit/interpose/fuse/library.py calls the exported functions. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns the thread whose request this one is serving, -1 if the kernel has made the request by itself, or 0
 * outside the daemon. */
pid_t daemon_served_thread(void);

/* Says whether the daemon wants this thread's calls left alone, since they are none of the program's. */
bool daemon_is_working_unseen(void);

void daemon_note_fired(uint64_t rules);

/* A pause or a delay lies between these two. The second takes what the first has returned, and is false if
 * the mount has lost its power meanwhile. The call must then not be made. */
unsigned daemon_begin_wait(void);
bool daemon_end_wait(unsigned switches);
