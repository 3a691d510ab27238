/* Carries out a request of io_uring or AIO on behalf of the stopped thread that has submitted it. */
#pragma once
#include "../common/invocation.h"

/* This row has the arguments of pwritev2 with a plain buffer, which no system call takes. */
extern const struct call WRITE_REQUEST;

/* Returns a new descriptor of this process for one of the thread's open files, or -1. */
int perform_borrow(pid_t tid, int fd);

/* Does the same, but only for a regular file or a directory. To hold any other would keep it from closing. */
int perform_borrow_stored(pid_t tid, int fd);

bool perform_is_possible(const struct invocation *invocation);

/* Returns as the system call would. A write is cut to `kept_bytes`. A call that takes a descriptor must have
 * one of this process's. An open returns one, which the caller closes. */
int64_t perform(struct invocation *invocation, uint64_t kept_bytes);
