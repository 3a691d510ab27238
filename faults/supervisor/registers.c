/* Knows which register holds what, on each architecture. */
#include "registers.h"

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

static void cancel_call(pid_t tid, struct user_regs_struct *registers) {
    (void)tid;
    registers->orig_rax = NO_CALL;
}

#else

static unsigned long long *result_register(struct user_regs_struct *registers) {
    return &registers->regs[0];
}

static unsigned long long *argument_register(struct user_regs_struct *registers, int number) {
    return &registers->regs[number - 1];
}

static void cancel_call(pid_t tid, struct user_regs_struct *registers) {
    (void)registers;
    int number = NO_CALL;
    transfer(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &number, sizeof number);
}

#endif

void registers_skip_call(pid_t tid, int64_t result) {
    struct user_regs_struct registers;
    if (!load(tid, &registers))
        return;
    cancel_call(tid, &registers);
    *result_register(&registers) = result;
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

int64_t registers_result(pid_t tid) {
    struct user_regs_struct registers;
    if (!load(tid, &registers))
        return -ESRCH;
    return *result_register(&registers);
}
