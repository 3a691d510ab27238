/* Looks into the thread that makes a call, for locate.c, decode.c and effect.c. The supervisor and the guard
 * do so from another process, with peer_other.c. The preload library is in that thread, and has
 * preload/peer_self.c. A bad descriptor or address is the program's business: it makes the result false. */
#pragma once
#include "op.h"

#include <sys/stat.h>
#include <sys/types.h>

/* `proc_path` is the descriptor's name in /proc. For these two, `tid` may also be the supervisor's own id. */
bool peer_status(pid_t tid, int fd, const char *proc_path, struct stat *status);

/* Finds the descriptor's flags, and its file position too unless `position` is NULL. */
bool peer_position(pid_t tid, int fd, uint64_t *position, int *open_flags);

/* Returns a descriptor of this process for the same open file, or -1. The caller must not close it. */
int peer_own_copy(int fd);

bool peer_read(pid_t tid, uint64_t address, void *buffer, size_t count);

/* Reads memory that the kernel has just read for the thread's call, which spares checking the address. */
bool peer_read_accepted(pid_t tid, uint64_t address, void *buffer, size_t count);

/* The result is also false if the string is too long to be a path. */
bool peer_read_path(pid_t tid, uint64_t address, char buffer[PATH_MAX]);
