/* Looks into the thread that makes a call: peer_other.c from another process, peer_self.c from within. */
#pragma once
#include "op.h"

#include <sys/stat.h>
#include <sys/types.h>

/* For peer_other.c: a pidfd of the thread that is being looked at, or -1. It is quicker than /proc. */
extern int peer_handle;
/* A copy of its descriptor, or -1. It must be given back before the thread goes on. */
int peer_borrow(int fd);
void peer_give_back(void);

/* `handle` is the descriptor's name in /proc. */
bool peer_status(int fd, const char *handle, struct stat *status);
/* `position` may be NULL. */
bool peer_position(pid_t tid, int fd, uint64_t *position, int *open_flags);
bool read_memory(pid_t tid, uint64_t address, void *buffer, size_t count);
bool read_string(pid_t tid, uint64_t address, char buffer[PATH_MAX]);
