/* chaoskit-guard SHARED SOCKET_FD DIRECTORY preload|fuse
 *
 * The supervisor starts this for a program that is recorded under the preload library or on a FUSE mount.
 * A seccomp filter shows it each call that may change a file and has not come through the library. It lets
 * all run that the fence lets through. So a call that the interposer misses is noted in the trace, and cannot
 * lead to a pass.
 *
 * It is a process of its own, since looking at a mount may block until the supervisor has answered the
 * mount's daemon. It is the supervisor's parent (see supervisor/guarding.h), and ends as that does. */
#include "../common/client.h"
#include "../common/connection.h"
#include "../common/decode.h"
#include "../common/listener.h"
#include "../common/outside.h"
#include "../common/peer_other.h"
#include "../common/root.h"
#include "../common/trace.h"

#include <err.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define REMEDY " (use --interposer syscall)"

static bool is_on_mount;

/* One note makes the run inconclusive, so only the first is made. */
static void note_missed(const char *what) {
    static bool has_noted;
    if (!has_noted)
        trace_note(OP_UNKNOWN, what, 0);
    has_noted = true;
}

/* A write to a pipe, socket or terminal may be an acknowledgement, which must have its true place in the
 * trace. */
static void record_stream_write(const struct invocation *invocation) {
    if (client_is_output(&invocation->place))
        shared->misses_output = true;
    client_catch_up(NULL);
    int pidfd = peer_open_pidfd(invocation->tid);
    peer_select(pidfd);
    connection_note_send(invocation);
    peer_select(-1);
    if (pidfd >= 0)
        close(pidfd);
}

/* The mount's daemon sees the operations, so only those that never reach it are missed. */
static void inspect_on_mount(const struct invocation *invocation, enum relevance relevance) {
    /* A move across the mount's edge fails with EXDEV, so `relevance` says nothing of it. Without the mount
     * it would have succeeded. */
    if (op_has_two_names(&invocation->op) && invocation->source.exists &&
        invocation->place.inside != invocation->source.inside)
        note_missed("a move between the directory and the outside, which fails on a FUSE mount" REMEDY);
    else if (relevance == MAPS_FILE)
        note_missed("stores through a shared mapping, which FUSE sees only when they are flushed" REMEDY);
    else if (relevance == OPERATION && invocation->op.record.kind == OP_SYNC)
        note_missed("sync and syncfs, which do not reach a FUSE mount" REMEDY);
}

/* fopen truncates a file once more from within libc, after the library has done so where that is seen. */
static bool changes_nothing(const struct invocation *invocation) {
    const struct record *record = &invocation->op.record;
    return record->kind == OP_TRUNCATE && record->length == (uint64_t)invocation->place.status.st_size;
}

static void inspect_under_preload(const struct invocation *invocation, enum relevance relevance) {
    if (relevance == MAPS_FILE)
        note_missed("a mapping that was made past the preload library" REMEDY);
    else if (relevance == OPERATION && !changes_nothing(invocation))
        note_missed("calls that bypass the preload library, as those of static and Go programs do" REMEDY);
}

static int inspect(struct invocation *invocation) {
    if (invocation->call->shape == SUBMITS) {
        trace_note_refusal(invocation->call->name);
        return ENOSYS;
    }
    enum relevance relevance = decode(invocation, 0);
    if (relevance == TELLS_OTHERS)
        record_stream_write(invocation);
    else if (relevance == SYNCS_OUTSIDE)
        outside_note(&invocation->op.record, &invocation->place);
    else if (is_on_mount)
        inspect_on_mount(invocation, relevance);
    else
        inspect_under_preload(invocation, relevance);
    return 0;
}

/* Returns when no process is left under the filter. */
static void watch_calls(int listener_fd) {
    struct pollfd listener = {.fd = listener_fd, .events = POLLIN};
    while (poll(&listener, 1, -1) >= 0 && (listener.revents & POLLIN))
        listener_answer(listener_fd, inspect);
}

static void guard(int listener_fd, const char *shared_path, const char *directory) {
    struct stat status;
    if (!client_join(shared_path, GUARD_CHANNEL))
        errx(1, "cannot map the shared memory");
    if (stat(directory, &status) != 0)
        err(1, "%s", directory);
    if (is_on_mount)
        root_move(directory, status.st_dev);
    watch_calls(listener_fd);
}

int main(int count, char **words) {
    if (count != 5)
        errx(2, "this program is started by chaoskit");
    is_on_mount = strcmp(words[4], "fuse") == 0;
    int listener_fd = listener_receive(atoi(words[2]));
    if (listener_fd >= 0)
        guard(listener_fd, words[1], words[3]);
    int status = 0;
    wait(&status);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
