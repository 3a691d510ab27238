/* All that differs between x86-64 and aarch64. The thread must be in a ptrace stop. */
#pragma once
#include <stdint.h>
#include <sys/types.h>

void registers_skip_call(pid_t tid, int64_t result);
/* `number` counts from 1. On aarch64 the first argument shares its register with the result. */
void registers_set_argument(pid_t tid, int number, uint64_t value);
int64_t registers_result(pid_t tid);
