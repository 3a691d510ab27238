/* Starts the guard (guard/main.c), which looks into the memory of the program's processes.
 *
 * With Yama at 1, as on Ubuntu, only an ancestor may do that. So the process that chaoskit has started
 * becomes the guard, and the supervisor goes on as its child. */
#pragma once
#include "launch.h"

/* Returns in the supervisor, with the socket on which the guard waits for its seccomp listener, or -1. */
int guarding_start(const struct launch *launch, int guard_program_fd);
