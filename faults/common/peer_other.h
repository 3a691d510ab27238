/* What peer_other.c offers beyond peer.h. The tracer borrows a stopped thread's descriptors through a pidfd,
 * which is quicker than /proc, and lets it write on the thread's behalf. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Names the thread that is looked at from now on. With -1, nothing is borrowed. */
void peer_select(int pidfd);

/* Returns a pidfd for the thread, or -1. Before Linux 6.9 only the first thread of a process has one. */
int peer_open_pidfd(pid_t tid);

/* Closes the copy that peer_own_copy() has made. This must happen before the thread goes on, or its close
 * would not be the file's last. */
void peer_give_back(void);

bool peer_write(pid_t tid, uint64_t address, const void *buffer, size_t count);
