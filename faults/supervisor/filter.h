/* The seccomp filters, which stop a thread only at calls in the table. */
#pragma once
#include <stdbool.h>

#define FOREIGN_ROW 0xffff /* a call in another ABI, such as 32-bit */

/* The tracer's, which hands over the row's number. */
bool filter_install(bool with_reads);
/* Writes that filter to a process that installs it by itself. */
bool filter_send(int fd, bool with_reads);
/* The guard's, which passes marked calls. Its listener is sent over the socket `channel`. */
bool filter_install_guard(int channel);
