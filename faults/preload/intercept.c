/* Maps the supervisor's shared memory, picks the calls that have to be followed, and decodes them. An
 * operation is decoded while its thread holds `shared->turn`, and then goes to operate.c. */
#include "intercept.h"

#include "../common/client.h"
#include "../common/connection.h"
#include "../common/decode.h"
#include "../common/disk_status.h"
#include "../common/fence.h"
#include "../common/kernel.h"
#include "../common/mappings.h"
#include "../common/outside.h"
#include "daemon.h"
#include "marked.h"
#include "operate.h"
#include "shortcut.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* This is set while the thread does the library's own work, and may hold its mutexes. A call that comes in
 * meanwhile, from a signal handler or from within libc, is passed through, and is left to the guard. */
static _Thread_local bool is_inside_library;

/* This is also called on first use, since the constructor of another library may run earlier, and write. */
__attribute__((constructor)) static void join_run(void) {
    static atomic_bool has_tried;
    if (has_tried)
        return;
    const char *path = getenv(SHARED_VARIABLE);
    if (!path || atomic_exchange(&has_tried, true))
        return;
    int former_errno = errno;
    is_inside_library = true;
    client_join(path, PRELOAD_CHANNEL);
    is_inside_library = false;
    errno = former_errno;
}

bool intercept_is_active(void) {
    if (!shared)
        join_run();
    return shared && !is_inside_library && !daemon_is_working_unseen() && !shared->closed;
}

const struct call *intercept_row(long number, const uint64_t arguments[6]) {
    if (!intercept_is_active())
        return NULL;
    const struct call *row = call_for(number, arguments, settings.looks);
    if (settings.recording)
        return row;
    shortcut_notice(number, arguments);
    if (!row)
        return NULL;
    int former_errno = errno;
    is_inside_library = true;
    bool can_skip = shortcut_skips_descriptor(row, arguments);
    is_inside_library = false;
    errno = former_errno;
    return can_skip ? NULL : row;
}

/* Decodes the call, and sets `has_turn`. It waits for the turn only if the call needs it, so that one to a
 * pipe or a socket is never held up by a slow operation of another thread. */
static enum relevance decode_in_turn(struct invocation *invocation, bool *has_turn) {
    *has_turn = shared_try_lock(&shared->turn);
    enum relevance relevance = decode(invocation, settings.looks);
    if (*has_turn || (relevance != OPERATION && !decode_depends_on_names(invocation->call)))
        return relevance;
    shared_lock(&shared->turn);
    *has_turn = true;
    return decode(invocation, settings.looks);
}

/* Makes a write that may be an acknowledgement, and gives it its true place in the trace. */
static long tell_others(const struct invocation *invocation, bool has_turn) {
    /* While another thread has the turn, the bytes of its write would be taken for stores. */
    if (has_turn) {
        client_catch_up(NULL);
        shared_unlock(&shared->turn);
    }
    if (shared->dying)
        return operate_cancel();
    connection_note_send(invocation);

    is_inside_library = false;
    long result = marked_call_cancellable(invocation);
    is_inside_library = true;

    if (client_is_output(&invocation->place))
        client_ask(REQUEST_DRAIN); /* The output must be in the trace before the thread's next operation. */
    return result;
}

static long sync_outside(const struct invocation *invocation) {
    long result = marked_call(invocation);
    if (result == 0)
        outside_note(&invocation->op.record, &invocation->place);
    return result;
}

static long decode_and_call(struct invocation *invocation) {
    bool has_turn;
    enum relevance relevance = decode_in_turn(invocation, &has_turn);
    if (relevance == OPERATION) {
        assert(has_turn);
        long result = operate(invocation);
        shared_unlock(&shared->turn);
        return result;
    }
    if (relevance == TELLS_OTHERS && !operate_is_in_fuse_daemon())
        return tell_others(invocation, has_turn);
    if (relevance == MAPS_FILE)
        mappings_watch(&invocation->place);
    if (has_turn)
        shared_unlock(&shared->turn);
    if (relevance == SYNCS_OUTSIDE)
        return sync_outside(invocation);
    is_inside_library = false;
    return marked_call_cancellable(invocation);
}

/* This call needs nothing but the fence. */
static long call_unfollowed(const struct invocation *invocation) {
    is_inside_library = false;
    long result = marked_call_cancellable(invocation);
    shared->names_changed++;
    return result;
}

/* It is not inlined, so that calls which are passed through do not pay for its large stack frame. */
static __attribute__((noinline)) long follow(const struct call *row, const uint64_t arguments[6]) {
    struct invocation invocation; /* It is too large to be cleared for each call. */
    invocation.call = row;
    invocation.tid = kernel_thread_id();
    invocation.has_own_descriptor = false;
    invocation.completes_later = false;
    memcpy(invocation.arguments, arguments, sizeof invocation.arguments);

    is_inside_library = true;
    /* The FUSE daemon is chaoskit's own, and the program's calls have passed the guard on their way to it. */
    long result = settings.has_daemon ? 0 : -fence_check(&invocation);
    if (result == 0)
        result = shortcut_skips_name(row) ? call_unfollowed(&invocation) : decode_and_call(&invocation);
    is_inside_library = false;
    operate_send_due_signal();
    return result;
}

/* Returns the kernel's result, which is a negative errno on failure. A call of io_uring or AIO goes without
 * the mark, so that it is refused just as if it had come past the library. */
static long dispatch(const struct call *row, long number, const uint64_t arguments[6]) {
    return row && row->shape != SUBMITS ? follow(row, arguments) : kernel_call(number, arguments);
}

long intercept_call(const struct call *row, long number, const uint64_t arguments[6]) {
    int former_errno = errno;
    long result = dispatch(row, number, arguments);
    if (kernel_failed(result)) {
        errno = -result;
        return -1;
    }
    errno = former_errno;
    return result;
}

long intercept(long number, const uint64_t arguments[6]) {
    return intercept_call(intercept_row(number, arguments), number, arguments);
}

bool intercept_disk_is_faulted(long number, uint64_t operand) {
    if (!intercept_is_active())
        return false;
    struct invocation invocation;
    invocation.tid = kernel_thread_id();
    invocation.has_own_descriptor = false;
    invocation.arguments[0] = operand;
    invocation.call = call_for(number, invocation.arguments, 0);
    int former_errno = errno;
    is_inside_library = true;
    bool is_faulted = disk_status_is_faulted(&invocation);
    is_inside_library = false;
    errno = former_errno;
    return is_faulted;
}
