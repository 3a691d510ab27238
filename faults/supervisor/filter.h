/* The seccomp filters, which stop a thread only at the calls in common/calls.c. launch.c installs one in the
 * program before that runs. Each function returns false on failure, with errno set. */
#pragma once
#include <stdbool.h>

/* The rows of the table in watch.c are numbered from here. */
#define FIRST_WATCHED_ROW 0x1000

enum watcher {
    TRACER, /* Its filter hands over the number of the call's row. */
    GUARD,  /* Its filter notifies, and lets marked calls pass. */
    FENCE,  /* Its filter notifies the supervisor, of only those calls that the fence must see. */
};

bool filter_install(void);

/* Installs a filter that notifies, and sends its listener over the socket. */
bool filter_install_notifying(int socket_fd, enum watcher watcher);

/* Writes a filter to a process that installs it by itself. */
bool filter_send(int fd, enum watcher watcher);
