/* The receiving end of a seccomp filter that notifies. The guard has one, and so has the supervisor of a
 * program that is not traced. */
#pragma once
#include "invocation.h"

/* Returns -1 if the program has ended before it could send one. */
int listener_receive(int socket_fd);

/* Takes one call that is waiting. Unless the fence stops it, it is shown to `inspect`, which returns 0 to let
 * it run, or an errno. */
void listener_answer(int listener_fd, int (*inspect)(struct invocation *));
