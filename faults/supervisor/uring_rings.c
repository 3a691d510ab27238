/* A ring is known by its inode, so dup and fork need no bookkeeping. */
#include "uring_rings.h"

#include "../common/peer.h"
#include "../common/peer_other.h"
#include "../common/trace.h"
#include "clock.h"
#include "fatal.h"
#include "holding.h"
#include "perform.h"
#include "proc.h"
#include "uring_queue.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_SLOTS (1 << 20) /* The kernel allows no more. */
#define CLOSED_CHECK_MS 10

struct owed {
    struct owed *next;
    struct ring *ring;
    uint64_t chain;
    struct completion completion;
    bool posts;
    uint64_t user_data;
    int32_t result;
};

static struct ring *rings;
static struct owed *oldest_owed, **end_of_owed = &oldest_owed;
static struct hold hold;
static bool is_holding;

static int refuse(const char *what, int error) {
    trace_note_refusal(what);
    return error;
}

int rings_before_setup(pid_t tid, const uint64_t arguments[6]) {
    uint32_t flags;
    uint64_t flags_address = arguments[1] + offsetof(struct io_uring_params, flags);
    if (!peer_read(tid, flags_address, &flags, sizeof flags))
        return EFAULT;
    if (flags & SETUP_POLLS_QUEUE)
        return refuse("io_uring with SQPOLL", EPERM);
    if (flags & ~SETUP_FOLLOWED)
        return refuse(flags & SETUP_POLLS_DEVICE ? "io_uring with IOPOLL" : "io_uring with unusual flags",
                      EINVAL);
    if (!queue_can_post())
        return refuse("io_uring, which chaoskit can follow only where it is allowed, from Linux 5.18 on",
                      ENOSYS);
    /* Only the ring's own thread could take our completions into such a ring, and that may be stopped. These
     * flags change nothing but speed. */
    if (flags & SETUP_DEFERS) {
        flags = (flags & ~SETUP_DEFERS) | SETUP_COOPERATES;
        peer_write(tid, flags_address, &flags, sizeof flags);
    }
    return 0;
}

static struct ring *find(int fd) {
    struct stat status;
    if (fstat(fd, &status) != 0)
        return NULL;
    struct ring *ring = rings;
    while (ring && ring->inode != status.st_ino)
        ring = ring->next;
    return ring;
}

void rings_after_setup(pid_t tid, const uint64_t arguments[6], int64_t result) {
    struct stat status;
    if (result < 0)
        return;
    struct ring *ring = malloc(sizeof *ring);
    if (!ring)
        fatal(errno, "cannot follow io_uring");
    *ring = (struct ring){.next = rings, .holder = tid, .holders_fd = result, .fd = -1};
    int fd = perform_borrow(tid, result);
    if (fd >= 0 && fstat(fd, &status) == 0 &&
        peer_read(tid, arguments[1], &ring->layout, sizeof ring->layout))
        ring->inode = status.st_ino;
    if (fd >= 0)
        close(fd);
    rings = ring;
}

struct ring *rings_acquire(pid_t tid, int fd) {
    int copy = perform_borrow(tid, fd);
    if (copy < 0)
        return NULL;
    struct ring *ring = find(copy);
    if (ring && ring->users++ == 0)
        ring->fd = copy;
    else
        close(copy);
    return ring;
}

void ring_release(struct ring *ring) {
    if (--ring->users == 0)
        close(ring->fd);
}

void ring_set_slot(struct ring *ring, uint32_t slot, int fd) {
    if (slot >= ring->slot_count && fd >= 0 && slot < MAX_SLOTS) {
        ring->slots = reallocarray(ring->slots, slot + 1, sizeof *ring->slots);
        if (!ring->slots)
            fatal(errno, "cannot follow io_uring");
        while (ring->slot_count <= slot)
            ring->slots[ring->slot_count++] = -1;
    }
    int replaced = slot < ring->slot_count ? ring->slots[slot] : fd;
    if (replaced >= 0)
        close(replaced);
    if (slot < ring->slot_count)
        ring->slots[slot] = fd;
}

static void clear_slots(struct ring *ring) {
    for (uint32_t slot = 0; slot < ring->slot_count; slot++)
        ring_set_slot(ring, slot, -1);
}

static bool is_open_as(const struct ring *ring, pid_t tid, int fd) {
    char path[48];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", tid, fd);
    return stat(path, &status) == 0 && status.st_ino == ring->inode;
}

static bool find_holder(struct ring *ring) {
    for (const struct task *task = tasks_first(); task; task = task->next) {
        char path[32];
        snprintf(path, sizeof path, "/proc/%d/fd", task->tid);
        DIR *descriptors = opendir(path);
        if (!descriptors)
            continue;
        struct dirent *entry = readdir(descriptors);
        while (entry && !is_open_as(ring, task->tid, atoi(entry->d_name)))
            entry = readdir(descriptors);
        ring->holder = task->tid;
        ring->holders_fd = entry ? atoi(entry->d_name) : -1;
        closedir(descriptors);
        if (ring->holders_fd >= 0)
            return true;
    }
    return false;
}

void rings_let_go_of_closed(void) {
    static int64_t due_ms;
    if (!rings || now_ms() < due_ms)
        return;
    due_ms = now_ms() + CLOSED_CHECK_MS;
    for (struct ring *ring = rings; ring; ring = ring->next) {
        if (ring->slot_count > 0 && !is_open_as(ring, ring->holder, ring->holders_fd) && !find_holder(ring)) {
            clear_slots(ring);
            ring->slot_count = 0;
        }
    }
}

void ring_update_slots(struct ring *ring, pid_t tid, uint32_t first_slot, uint64_t fds_address,
                       uint32_t count) {
    int32_t fd;
    for (uint32_t i = 0; i < count && peer_read(tid, fds_address + i * sizeof fd, &fd, sizeof fd); i++) {
        int copy = fd >= 0 ? perform_borrow_stored(tid, fd) : -1;
        if (first_slot == ANY_SLOT && copy >= 0) {
            trace_note(OP_UNKNOWN, "a file that is registered in whichever slot of an io_uring is free", 0);
            close(copy);
        } else if (first_slot != ANY_SLOT && fd != KEEP_SLOT) {
            ring_set_slot(ring, first_slot + i, copy);
        }
    }
}

static void follow_registration(struct ring *ring, pid_t tid, const uint64_t arguments[6]) {
    /* The structs of these calls agree in where they have the descriptors, except for that of FILES2. */
    struct {
        uint32_t first_slot, flags;
        uint64_t fds_address, tags_address;
        uint32_t count, reserved;
    } update;
    enum registration kind = (uint32_t)arguments[1];
    if (kind == UNREGISTER_FILES)
        clear_slots(ring);
    else if (kind == REGISTER_FILES)
        ring_update_slots(ring, tid, 0, arguments[2], arguments[3]);
    else if (kind == REGISTER_FILES_UPDATE && peer_read(tid, arguments[2], &update, 2 * sizeof(uint64_t)))
        ring_update_slots(ring, tid, update.first_slot, update.fds_address, arguments[3]);
    else if (kind == REGISTER_FILES_UPDATE2 && peer_read(tid, arguments[2], &update, sizeof update))
        ring_update_slots(ring, tid, update.first_slot, update.fds_address, update.count);
    else if (kind == REGISTER_FILES2 && peer_read(tid, arguments[2], &update, sizeof update))
        ring_update_slots(ring, tid, 0, update.tags_address, update.first_slot);
}

int rings_before_register(const uint64_t arguments[6]) {
    if ((uint32_t)arguments[1] == REGISTER_RING_FDS)
        return refuse("a registered descriptor for its io_uring", EINVAL);
    if ((uint32_t)arguments[1] == REGISTER_RESIZE)
        return refuse("a new size for its io_uring", EINVAL);
    return 0;
}

void rings_after_register(pid_t tid, const uint64_t arguments[6], int64_t result) {
    struct ring *ring = result < 0 ? NULL : rings_acquire(tid, arguments[0]);
    if (ring) {
        follow_registration(ring, tid, arguments);
        ring_release(ring);
    }
}

void ring_owe(struct ring *ring, uint64_t chain, struct completion completion, bool posts, uint64_t user_data,
              int32_t result) {
    struct owed *owed = malloc(sizeof *owed);
    if (!owed)
        fatal(errno, "cannot follow io_uring");
    *owed = (struct owed){.ring = ring,
                          .chain = chain,
                          .completion = completion,
                          .posts = posts,
                          .user_data = user_data,
                          .result = result};
    ring->users++;
    *end_of_owed = owed;
    end_of_owed = &owed->next;
}

void rings_record_chain(uint64_t chain) {
    for (struct owed *owed = oldest_owed; owed; owed = owed->next)
        if (owed->chain == chain)
            completion_record(&owed->completion);
}

void rings_deliver(const struct ring *ring, uint64_t chain) {
    end_of_owed = &oldest_owed;
    while (*end_of_owed) {
        struct owed *owed = *end_of_owed;
        if ((ring && owed->ring != ring) || (chain && owed->chain != chain)) {
            end_of_owed = &owed->next;
            continue;
        }
        *end_of_owed = owed->next;
        completion_record(&owed->completion);
        if (owed->posts && !queue_post(owed->ring->fd, owed->user_data, owed->result))
            trace_note(OP_UNKNOWN, "an io_uring that takes no completion from outside", 0);
        ring_release(owed->ring);
        free(owed);
    }
    is_holding = is_holding && oldest_owed;
}

void rings_deliver_or_hold(void) {
    const char *latest_path = NULL;
    for (const struct owed *owed = is_holding ? NULL : oldest_owed; owed; owed = owed->next)
        latest_path = owed->completion.path ? owed->completion.path : latest_path;
    if (latest_path)
        is_holding = holding_begin(&hold, latest_path);
    if (!is_holding)
        rings_deliver(NULL, 0);
}

bool rings_end_hold(void) {
    if (is_holding && holding_is_over(&hold))
        rings_deliver(NULL, 0);
    return is_holding;
}
