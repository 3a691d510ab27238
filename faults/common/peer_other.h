/* What peer_other.c offers beyond peer.h. The tracer borrows a stopped thread's descriptors through a pidfd,
 * which is quicker than /proc, and lets it write on the thread's behalf. */
#pragma once

/* Names the thread that is looked at from now on. With -1, nothing is borrowed. */
void peer_select(int pidfd);

/* Returns a copy of the thread's descriptor, or -1. It is valid until the next call of any peer function. */
int peer_borrow(int fd);

/* Closes the copy. This must happen before the thread goes on, or its close would not be the file's last. */
void peer_give_back(void);
