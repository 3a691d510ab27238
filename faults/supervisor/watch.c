/* The table of the calls that show a file's bytes, or receive, or hang up, and the notes that they leave.
 *
 * Names, sizes and modes need no watching, since states share a verdict only if they agree in all of those.
 * A call whose range is not simple counts as a read of its whole file. One that could read files in a way
 * that is not seen here counts as a read of everything. A lock counts as a read of no bytes: it is all that
 * the checker of a lock file does with that file. */
#include "watch.h"

#include "../common/connection.h"
#include "../common/locate.h"
#include "../common/peer.h"
#include "../common/root.h"
#include "trace_file.h"

#include <fcntl.h>
#include <linux/ioctl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define WHOLE_FILE UINT64_MAX
#define TERMINAL_IOCTLS 'T' /* These include FIONREAD and FIOCLEX, and show no bytes. */
#define REMEMBERED_OUTSIDE_FILES 1024

#define CALL(name, op, ...) {.number = SYS_##name, .kind = OP_##op, __VA_ARGS__}

// clang-format off
const struct call WATCHED_CALLS[] = {
    CALL(read, READ_RANGE, .fd = 1, .length = 3),
    CALL(pread64, READ_RANGE, .fd = 1, .length = 3, .offset = 4),
    CALL(readv, READ_RANGE, .fd = 1),
    CALL(preadv, READ_RANGE, .fd = 1),
    CALL(preadv2, READ_RANGE, .fd = 1),
    CALL(recvfrom, READ_RANGE, .fd = 1),
    CALL(recvmsg, READ_RANGE, .fd = 1),
    CALL(recvmmsg, READ_RANGE, .fd = 1),
    CALL(sendfile, READ_RANGE, .fd = 2),
    CALL(splice, READ_RANGE, .fd = 1),
    CALL(tee, READ_RANGE, .fd = 1),
    CALL(copy_file_range, READ_RANGE, .fd = 1),
    /* The descriptor of an anonymous mapping is -1, and only such a number has this bit. */
    CALL(mmap, READ_RANGE, .shape = MAPS, .fd = 5, .only = {5, .no_bit = UINT32_C(1) << 31}),
    CALL(lseek, READ_RANGE, .fd = 1, .only = {3, .equals = SEEK_DATA}),
    CALL(lseek, READ_RANGE, .fd = 1, .only = {3, .equals = SEEK_HOLE}),
    CALL(execve, READ_RANGE, .path = 1),
    CALL(execveat, READ_RANGE, .fd = 1, .path = 2),
    CALL(ioctl, READ_RANGE, .flags = 2),
    CALL(mount, READ_RANGE, .fd = 0),
    CALL(fsopen, READ_RANGE, .fd = 0),
    CALL(io_uring_setup, READ_RANGE, .fd = 0),
    CALL(io_setup, READ_RANGE, .fd = 0),

    CALL(flock, LOCK, .fd = 1),
    CALL(fcntl, LOCK, .fd = 1, .only = {2, .equals = F_SETLK}),
    CALL(fcntl, LOCK, .fd = 1, .only = {2, .equals = F_SETLKW}),
    CALL(fcntl, LOCK, .fd = 1, .only = {2, .equals = F_OFD_SETLK}),
    CALL(fcntl, LOCK, .fd = 1, .only = {2, .equals = F_OFD_SETLKW}),

    CALL(openat, OPEN, .fd = 1, .path = 2, .only = {3, .no_bit = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC | O_DIRECTORY}),
    CALL(openat2, OPEN, .fd = 1, .path = 2),
    CALL(execve, OPEN, .path = 1),
#ifdef SYS_open
    CALL(open, OPEN, .path = 1, .only = {2, .no_bit = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC | O_DIRECTORY}),
#endif

    CALL(close, HANGUP, .fd = 1),
    CALL(shutdown, HANGUP, .fd = 1),
    CALL(close_range, HANGUP, .fd = 0),
    CALL(dup3, HANGUP, .fd = 2),
#ifdef SYS_dup2
    CALL(dup2, HANGUP, .fd = 2),
#endif
};
// clang-format on
const size_t WATCHED_CALL_COUNT = sizeof WATCHED_CALLS / sizeof *WATCHED_CALLS;

static unsigned active_watches;

void watch_start(unsigned watches) {
    active_watches = watches;
}

bool watch_wants(const struct call *call) {
    if (call->kind == OP_OPEN)
        return active_watches & WATCH_OPENS;
    return active_watches & (call->kind == OP_HANGUP ? WATCH_HANGUPS : WATCH_READS);
}

/* A record without a path stands for a read of everything. */
static void note_unseen_reads(void) {
    trace_note(OP_READ_RANGE, "", 0);
}

/* Every program reads its libraries, so a file outside is noted only the first time. */
static bool is_first_read(const struct stat *file) {
    static struct {
        dev_t device;
        ino_t inode;
    } noted[REMEMBERED_OUTSIDE_FILES];
    size_t slot = file->st_ino % REMEMBERED_OUTSIDE_FILES;
    bool is_first = noted[slot].device != file->st_dev || noted[slot].inode != file->st_ino;
    noted[slot].device = file->st_dev;
    noted[slot].inode = file->st_ino;
    return is_first;
}

/* A read at the file's position has the thread's id as its `mode`. Threads may share a position, and then a
 * read can begin later than was seen at its entry. */
static void measure_read(const struct call *call, pid_t tid, const uint64_t arguments[6],
                         struct record *record) {
    int open_flags;
    if (call->offset)
        record->offset = arguments[call->offset - 1];
    else if (peer_position(tid, arguments[call->fd - 1], &record->offset, &open_flags))
        record->mode = tid;
    else
        return;
    record->length = arguments[call->length - 1];
}

/* A file outside is given with its inode too, since it may have been moved or linked there from inside. */
static void note_read(const struct call *call, pid_t tid, const uint64_t arguments[6],
                      const struct place *file) {
    static struct op op;
    if (!file->inside && !is_first_read(&file->status))
        return;
    op.record = (struct record){.kind = OP_READ_RANGE, .length = call->kind == OP_LOCK ? 0 : WHOLE_FILE};
    if (root_shares_device(&file->status) || file->inside)
        op.record.inode = file_id(&file->status);
    if (file->inside && call->length)
        measure_read(call, tid, arguments, &op.record);
    strcpy(op.path, file->path);
    trace_append(&op, NULL, 0);
}

static bool find_operand(const struct call *call, pid_t tid, const uint64_t arguments[6],
                         struct place *place) {
    static char path[PATH_MAX];
    int fd = call->fd ? (int)arguments[call->fd - 1] : AT_FDCWD;
    if (!call->path)
        return locate_descriptor(tid, fd, place);
    return peer_read_path(tid, arguments[call->path - 1], path) && locate_path(tid, fd, path, true, place);
}

/* The path is also noted as the program has given it, since a symlink in it may later lead to another file.
 */
static void note_opened(const struct call *call, pid_t tid, const uint64_t arguments[6],
                        const struct place *file) {
    static char given[PATH_MAX];
    trace_note(OP_OPENED, file->path, 0);
    if (peer_read_path(tid, arguments[call->path - 1], given) && given[0] == '/' &&
        strcmp(given, file->path) != 0)
        trace_note(OP_OPENED, given, 0);
}

static void watch_call_without_operand(const struct call *call, const uint64_t arguments[6]) {
    if (call->kind == OP_HANGUP)
        watch_exit();
    else if (!call->flags || _IOC_TYPE(arguments[call->flags - 1]) != TERMINAL_IOCTLS)
        note_unseen_reads();
}

bool watch_call(const struct call *call, pid_t tid, const uint64_t arguments[6], uint64_t *connection) {
    static struct place place;
    if (!call->fd && !call->path) {
        watch_call_without_operand(call, arguments);
        return false;
    }
    if (!find_operand(call, tid, arguments, &place) || !place.exists)
        return false;
    if (call->kind == OP_OPEN) {
        if (place_is_regular_file(&place) && is_first_read(&place.status))
            note_opened(call, tid, arguments, &place);
        return false;
    }
    if (place_is_regular_file(&place)) {
        if (call->kind != OP_HANGUP)
            note_read(call, tid, arguments, &place);
        return false;
    }
    *connection = call->path ? PRIVATE_CONNECTION : connection_of(arguments[call->fd - 1], &place);
    if (*connection == PRIVATE_CONNECTION)
        return false;
    if (call->kind == OP_HANGUP)
        trace_note(OP_HANGUP, "", *connection);
    return call->kind == OP_READ_RANGE;
}

void watch_received(uint64_t connection, int64_t result) {
    if (result >= 0)
        trace_note(result > 0 ? OP_RECEIVE : OP_RECEIVE_END, "", connection);
}

/* The kernel itself opens the interpreter that a script names. */
void watch_executed(pid_t tid) {
    static char executable[PATH_MAX];
    char link[sizeof "/proc/2147483647/exe"];
    snprintf(link, sizeof link, "/proc/%d/exe", tid);
    if ((active_watches & WATCH_OPENS) && locate_read_link(link, executable))
        trace_note(OP_OPENED, executable, 0);
}

void watch_exit(void) {
    if (active_watches & WATCH_HANGUPS)
        trace_note(OP_HANGUP, "", END_UNKNOWN);
}
