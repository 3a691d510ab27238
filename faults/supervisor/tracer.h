/* The `syscall` interposer. It takes each stop of a traced thread from the main loop. */
#pragma once
#include <sys/types.h>

/* Takes each status that waitpid gives. */
void tracer_handle(pid_t tid, int status);
