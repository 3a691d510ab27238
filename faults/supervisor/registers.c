#include "registers.h"

#include <elf.h>
#include <errno.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

typedef struct user_regs_struct registers;

static long transfer(int request, pid_t tid, long set, void *values, size_t size) {
    return ptrace(request, tid, set, &(struct iovec){values, size});
}

#if defined(__x86_64__)
#define RESULT(r) (r).rax

static unsigned long long *argument(registers *r, int number) {
    return (unsigned long long *[]){&r->rdi, &r->rsi, &r->rdx, &r->r10, &r->r8, &r->r9}[number - 1];
}

static void cancel(pid_t tid, registers *r) {
    (void)tid;
    r->orig_rax = -1;
}
#else
#define RESULT(r) (r).regs[0]

static unsigned long long *argument(registers *r, int number) {
    return &r->regs[number - 1];
}

static void cancel(pid_t tid, registers *r) {
    (void)r;
    transfer(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &(int){-1}, sizeof(int));
}
#endif

void registers_skip_call(pid_t tid, int64_t result) {
    registers r;
    if (transfer(PTRACE_GETREGSET, tid, NT_PRSTATUS, &r, sizeof r))
        return;
    cancel(tid, &r);
    RESULT(r) = result;
    transfer(PTRACE_SETREGSET, tid, NT_PRSTATUS, &r, sizeof r);
}

void registers_set_argument(pid_t tid, int number, uint64_t value) {
    registers r;
    if (transfer(PTRACE_GETREGSET, tid, NT_PRSTATUS, &r, sizeof r))
        return;
    *argument(&r, number) = value;
    transfer(PTRACE_SETREGSET, tid, NT_PRSTATUS, &r, sizeof r);
}

int64_t registers_result(pid_t tid) {
    registers r;
    return transfer(PTRACE_GETREGSET, tid, NT_PRSTATUS, &r, sizeof r) ? -ESRCH : (int64_t)RESULT(r);
}
