#include "intercept.h"

#include "../common/client.h"
#include "../common/effect.h"
#include "../common/mappings.h"
#include "../common/trace.h"
#include "shortcut.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define LAST_ERRNO 4095

static _Thread_local bool busy;
static _Thread_local pid_t acting_for;

/* For the FUSE daemon, whose calls stand for those of the thread `tid`. */
EXPORTED void chaoskit_act_for(pid_t tid) {
    acting_for = tid ? tid : -1;
}

static long raw(long number, const uint64_t *a) {
#if defined(__x86_64__)
    register uint64_t r10 __asm__("r10") = a[3], r8 __asm__("r8") = a[4], r9 __asm__("r9") = a[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a[0]), "S"(a[1]), "d"(a[2]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#else
    register uint64_t x8 __asm__("x8") = number, x0 __asm__("x0") = a[0], x1 __asm__("x1") = a[1],
                         x2 __asm__("x2") = a[2], x3 __asm__("x3") = a[3], x4 __asm__("x4") = a[4],
                         x5 __asm__("x5") = a[5];
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
#endif
}

static long marked(const struct call *call, const uint64_t arguments[6]) {
    uint64_t copy[6], *carrier = &copy[call_mark_argument(call) - 1];
    memcpy(copy, arguments, sizeof copy);
    *carrier = (uint32_t)*carrier | (uint64_t)SEEN_MARK << 32;
    return raw(call->number, copy);
}

/* As in libc, a thread can be cancelled while it is blocked. */
static long cancellable(const struct invocation *it) {
    int former;
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &former);
    long result = marked(it->call, it->arguments);
    pthread_setcanceltype(former, NULL);
    return result;
}

static __attribute__((noinline)) long shortened(const struct invocation *it, uint64_t kept_bytes) {
    struct iovec parts[IOV_MAX];
    uint64_t arguments[6], length = kept_bytes;
    memcpy(arguments, it->arguments, sizeof arguments);
    if (it->call->shape == VECTOR) {
        const struct iovec *whole = (struct iovec *)argument(it, it->call->buffer);
        for (length = 0; kept_bytes; kept_bytes -= parts[length++].iov_len)
            parts[length] =
                (struct iovec){whole[length].iov_base, smaller(whole[length].iov_len, kept_bytes)};
        arguments[it->call->buffer - 1] = (uint64_t)parts;
    }
    arguments[it->call->length - 1] = length;
    return marked(it->call, arguments);
}

static void give_up_turn(void) {
    pthread_mutex_unlock(&shared->turn);
}

/* The supervisor's SIGKILL is on its way, and nothing more may happen before it. The daemon lives on. */
static long cancelled(void) {
    if (!acting_for)
        kill(getpid(), SIGKILL);
    return -ECANCELED;
}

static uint32_t strike(const struct invocation *it, const struct decision *decision) {
    bool has_work = decision->kill || decision->kill_after || rules_news(&shared->rules, decision);
    return has_work ? client_strike(decision, &it->op, acting_for ? acting_for : it->tid) : 0;
}

/* Gives up the turn meanwhile. False if the call is not to be made after all. */
static bool hold(struct invocation *it, struct decision *decision) {
    uint32_t releases = 0;
    if (decision->pause) {
        prctl(PR_SET_PTRACER, shared->chaoskit); /* for the gdb that chaoskit may start */
        releases = strike(it, decision);
    }
    give_up_turn();
    if (decision->pause)
        client_await_release(releases);
    struct timespec left = {decision->delay_ms / 1000, decision->delay_ms % 1000 * 1000000};
    while (decision->delay_ms && nanosleep(&left, &left) && errno == EINTR) {
    }
    decision->pause = false;
    shared_lock(&shared->turn);
    return !shared->dying;
}

static long perform(struct invocation *it, const struct decision *decision) {
    bool cuts = decision->cut_bytes && it->call->length;
    bool yields = it->may_block || op_only_looks(it->op.is.kind);
    it->op.is.flags |= cuts ? FLAG_CUT : 0;
    if (yields)
        give_up_turn();
    long result = cuts ? shortened(it, decision->cut_bytes) : marked(it->call, it->arguments);
    if (yields)
        shared_lock(&shared->turn);
    return result;
}

/* With the turn. */
static long operate(struct invocation *it) {
    client_settle(&it->op);
    if (shared->dying && !acting_for)
        return cancelled();
    struct decision decision = shared->dying ? (struct decision){0} : rules_decide(&shared->rules, &it->op);
    it->op.is.flags |= decision.fired ? FLAG_FAULTED : 0;
    if (decision.pause || decision.delay_ms) {
        if (!hold(it, &decision))
            return cancelled();
        if (decode(it, shared->with_reads) != OPERATION) /* the directory has changed meanwhile */
            return marked(it->call, it->arguments);
        client_settle(&it->op);
        it->op.is.flags |= FLAG_FAULTED;
    }
    long result = decision.kill ? -ECANCELED : decision.error ? -decision.error : perform(it, &decision);
    effect_record(it, op_only_looks(it->op.is.kind) && !decision.kill && !decision.error ? 0 : result);
    if (decision.fired)
        strike(it, &decision);
    return decision.kill || decision.kill_after ? cancelled() : result;
}

static __attribute__((noinline)) long follow(const struct call *call, const uint64_t arguments[6]) {
    if (shortcut_spares_name(call)) {
        long result = raw(call->number, arguments);
        shared->names_changed++;
        return result;
    }
    struct invocation it; /* too large to be cleared for each call */
    it.call = call;
    it.tid = gettid();
    memcpy(it.arguments, arguments, sizeof it.arguments);
    busy = true;
    bool has_turn = shared_try_lock(&shared->turn);
    enum relevance relevance = decode(&it, shared->with_reads);
    if (!has_turn && (relevance == OPERATION || decode_depends_on_names(call))) {
        shared_lock(&shared->turn);
        has_turn = true;
        relevance = decode(&it, shared->with_reads);
    }
    long result = relevance == OPERATION ? operate(&it) : 0;
    bool tells = relevance == TELLS_OTHERS && !acting_for;
    if (tells && has_turn)
        client_settle(NULL);
    if (has_turn)
        give_up_turn();
    if (tells && shared->dying)
        cancelled();
    if (tells && S_ISSOCK(it.place.status.st_mode))
        trace_note(OP_SEND, "", 0);
    busy = false;
    if (relevance == OPERATION)
        return result;
    result = cancellable(&it);
    if (tells && client_is_output(&it.place)) {
        busy = true;
        client_ask(ASK_DRAIN, NULL, NULL);
        busy = false;
    }
    return result;
}

void mappings_watch(const struct place *file) {
    client_ask(ASK_WATCH, NULL, file);
}

/* Not only a constructor: that of another library may run first, and write. */
__attribute__((constructor)) static void join(void) {
    static atomic_bool tried;
    const char *path = tried ? NULL : getenv(SHARED_VARIABLE);
    if (!path || atomic_exchange(&tried, true))
        return;
    int former = errno;
    busy = true;
    shared_join(path);
    if (shared)
        locate_init(shared->root);
    busy = false;
    errno = former;
}

bool intercept_is_active(void) {
    if (!shared)
        join();
    return shared && !busy && !shared->closed;
}

const struct call *intercept_row(long number, const uint64_t arguments[6]) {
    const struct call *row = intercept_is_active() ? call_for(number, arguments, shared->with_reads) : NULL;
    if (!shared || shared->recording || busy)
        return row;
    shortcut_notice(number, arguments);
    if (!row)
        return NULL;
    int former = errno;
    busy = true;
    bool is_spared = shortcut_spares_descriptor(row, arguments);
    busy = false;
    errno = former;
    return is_spared ? NULL : row;
}

long intercept_call(const struct call *row, long number, const uint64_t arguments[6]) {
    int former = errno;
    long result = !row ? raw(number, arguments) : row->shape == REFUSED ? -ENOSYS : follow(row, arguments);
    bool failed = result < 0 && result >= -LAST_ERRNO;
    errno = failed ? -result : former;
    return failed ? -1 : result;
}

long intercept(long number, const uint64_t arguments[6]) {
    return intercept_call(intercept_row(number, arguments), number, arguments);
}
