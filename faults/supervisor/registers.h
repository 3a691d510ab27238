/* Reads and changes a traced thread's system call. This is all of the tracer that differs between x86-64 and
 * aarch64. The thread must be in a ptrace stop. If it has been killed meanwhile, nothing happens. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

/* At the entry of a call, this makes it return `result` without running. */
void registers_skip_call(pid_t tid, int64_t result);

/* `number` counts from 1. On aarch64 the first argument shares its register with the result. */
void registers_set_argument(pid_t tid, int number, uint64_t value);

/* At the exit of a call, this replaces its result. */
void registers_set_result(pid_t tid, int64_t result);

/* At the exit of a call, this returns its result, or -ESRCH if the thread is gone. */
int64_t registers_result(pid_t tid);
