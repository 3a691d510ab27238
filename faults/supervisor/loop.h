/* The supervisor's main loop, which main.c enters once all is set up. It waits for the process tree, the
 * clients, chaoskit and the program's output, and passes each event down. */
#pragma once
#include "commands.h"

/* Returns when the last process of the tree has ended, or when a METHOD_VISITED run is ended. The tree is
 * killed if it has more than `max_memory_bytes` resident. */
void loop_run(struct run *run, int control_fd, int output_fd, uint64_t max_memory_bytes);
