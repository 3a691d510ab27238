/* The seccomp filters, which stop a thread only at the calls in common/calls.c. launch.c installs one in the
 * program before that runs. Each function returns false on failure, with errno set. */
#pragma once
#include <stdbool.h>

/* The rows of the table in watch.c are numbered from here. */
#define FIRST_WATCHED_ROW 0x1000

/* Installs the tracer's filter, which hands over the number of the call's row. */
bool filter_install(bool with_reads);

/* Writes the tracer's filter to a process that installs it by itself. */
bool filter_send(int fd, bool with_reads);

/* Installs the guard's filter, which lets marked calls pass, and sends its listener to the guard's socket. */
bool filter_install_guard(int socket_fd);
