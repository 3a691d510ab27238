/* Reads and changes a traced thread's system call. This is all of the tracer that differs between x86-64 and
 * aarch64. The thread must be in a ptrace stop. If it has been killed meanwhile, nothing happens. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* At the entry of a call, this makes it return `result` without running. */
void registers_skip_call(pid_t tid, int64_t result);

/* At the entry of a call, this replaces it with one that does nothing and that every sandbox allows. */
void registers_make_call_harmless(pid_t tid);

/* `number` counts from 1. On aarch64 the first argument shares its register with the result. */
void registers_set_argument(pid_t tid, int number, uint64_t value);

/* At the exit of a call, this replaces its result. */
void registers_set_result(pid_t tid, int64_t result);

/* At the exit of a call, this reads its result. It returns false if a SIGKILL has just woken the thread. That
 * stops once more on its way out, and still has the result then. */
bool registers_result(pid_t tid, int64_t *result);

/* A thread that is killed on its way into a call never makes it, and has this in place of a result. */
int64_t registers_placeholder(uint64_t first_argument);

/* At the entry of a call whose first argument is a descriptor, this sees to it that no result of the call can
 * look like its placeholder. It returns the new placeholder. */
int64_t registers_set_placeholder_apart(pid_t tid, uint64_t descriptor);
