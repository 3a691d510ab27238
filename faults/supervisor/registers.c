/* Knows which register holds what, on each architecture. */
#include "registers.h"

#include "../common/calls.h"

#include <assert.h>
#include <elf.h>
#include <errno.h>
#include <stdbool.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#define NO_CALL (-1) /* The kernel runs nothing for this call number. */

static bool transfer(int request, pid_t tid, long register_set, void *values, size_t size) {
    struct iovec buffer = {values, size};
    return ptrace(request, tid, register_set, &buffer) == 0;
}

static bool load(pid_t tid, struct user_regs_struct *registers) {
    return transfer(PTRACE_GETREGSET, tid, NT_PRSTATUS, registers, sizeof *registers);
}

static void store(pid_t tid, struct user_regs_struct *registers) {
    transfer(PTRACE_SETREGSET, tid, NT_PRSTATUS, registers, sizeof *registers);
}

#if defined(__x86_64__)

static unsigned long long *result_register(struct user_regs_struct *registers) {
    return &registers->rax;
}

static unsigned long long *argument_register(struct user_regs_struct *registers, int number) {
    unsigned long long *in_order[] = {&registers->rdi, &registers->rsi, &registers->rdx,
                                      &registers->r10, &registers->r8,  &registers->r9};
    return in_order[number - 1];
}

static void replace_call(pid_t tid, struct user_regs_struct *registers, int number) {
    (void)tid;
    registers->orig_rax = number;
}

int64_t registers_placeholder(uint64_t first_argument) {
    (void)first_argument;
    return -ENOSYS;
}

int64_t registers_set_placeholder_apart(pid_t tid, uint64_t descriptor) {
    (void)tid;
    return registers_placeholder(descriptor);
}

#else

static unsigned long long *result_register(struct user_regs_struct *registers) {
    return &registers->regs[0];
}

static unsigned long long *argument_register(struct user_regs_struct *registers, int number) {
    return &registers->regs[number - 1];
}

static void replace_call(pid_t tid, struct user_regs_struct *registers, int number) {
    (void)registers;
    transfer(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &number, sizeof number);
}

int64_t registers_placeholder(uint64_t first_argument) {
    return first_argument;
}

/* The kernel ignores the upper half of a descriptor. A thread that goes on finds the result in its place. */
int64_t registers_set_placeholder_apart(pid_t tid, uint64_t descriptor) {
    registers_set_argument(tid, 1, with_seen_mark(descriptor));
    return with_seen_mark(descriptor);
}

#endif

void registers_skip_call(pid_t tid, int64_t result) {
    struct user_regs_struct registers;
    if (!load(tid, &registers))
        return;
    replace_call(tid, &registers, NO_CALL);
    *result_register(&registers) = result;
    store(tid, &registers);
}

void registers_make_call_harmless(pid_t tid) {
    struct user_regs_struct registers;
    if (!load(tid, &registers))
        return;
    replace_call(tid, &registers, SYS_getpid);
    store(tid, &registers);
}

void registers_set_argument(pid_t tid, int number, uint64_t value) {
    struct user_regs_struct registers;
    assert(number >= 1 && number <= 6);
    if (!load(tid, &registers))
        return;
    *argument_register(&registers, number) = value;
    store(tid, &registers);
}

void registers_set_result(pid_t tid, int64_t result) {
    struct user_regs_struct registers;
    if (!load(tid, &registers))
        return;
    *result_register(&registers) = result;
    store(tid, &registers);
}

bool registers_result(pid_t tid, int64_t *result) {
    struct user_regs_struct registers;
    if (!load(tid, &registers))
        return false;
    *result = *result_register(&registers);
    return true;
}
