/* Goes through the submission queue, and keeps the promises of links and drains among the requests. */
#include "uring_batch.h"

#include "../common/operands.h"
#include "../common/peer.h"
#include "../common/peer_other.h"
#include "../common/shared.h"
#include "../common/trace.h"
#include "fatal.h"
#include "holding.h"
#include "perform.h"
#include "uring_calls.h"
#include "uring_open.h"
#include "uring_queue.h"
#include "uring_rings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#define ANY_LINK (ENTRY_LINKS | ENTRY_LINKS_HARD)
#define ONLY_ONCE (O_EXCL | O_TRUNC)

/* This is what the present request is linked behind. */
enum predecessor {
    NO_PREDECESSOR,
    DONE,
    FAILED,          /* The rest of the chain is cancelled. */
    FAILED_SILENTLY, /* The same, and without completions, since the failed one skips that of a success. */
    LEFT_TO_KERNEL,  /* We can't know when that ends, nor whether it succeeds. */
};

struct uring_batch {
    struct batch batch;
    pid_t tid;
    struct ring *ring;
    struct queue queue;
    uint32_t count, next_position;
    enum predecessor predecessor;
    uint64_t chain;
    unsigned pin_count;
    bool has_left_symlink; /* The kernel is going to make one, which the fence has not seen. */
    struct entry *entry;   /* This is the present request, in the program's queue. */
    int borrowed_fd;
};

static void go_on_with(struct uring_batch *batch, enum predecessor predecessor) {
    batch->predecessor = batch->entry->flags & ANY_LINK ? predecessor : NO_PREDECESSOR;
}

static enum predecessor outcome_of(const struct uring_batch *batch, bool has_failed) {
    if (batch->predecessor > DONE)
        return batch->predecessor;
    if (!has_failed || (batch->entry->flags & ENTRY_LINKS_HARD))
        return DONE;
    return batch->entry->flags & ENTRY_SKIPS_SUCCESS ? FAILED_SILENTLY : FAILED;
}

static void complete(struct uring_batch *batch, struct completion completion, int32_t result,
                     bool has_failed) {
    struct entry *entry = batch->entry;
    bool posts = has_failed ? batch->predecessor != FAILED_SILENTLY : !(entry->flags & ENTRY_SKIPS_SUCCESS);
    ring_owe(batch->ring, batch->chain, completion, posts, entry->user_data, result);
    go_on_with(batch, outcome_of(batch, has_failed));
    *entry = (struct entry){.opcode = URING_NOP,
                            .flags = (entry->flags & ANY_LINK) | ENTRY_SKIPS_SUCCESS,
                            .user_data = entry->user_data};
}

static void fail(struct uring_batch *batch, int error) {
    complete(batch, (struct completion){0}, -error, true);
}

/* Returns a descriptor of ours for the request's file, if a disk holds that, and otherwise -1. */
static int own_descriptor(struct uring_batch *batch) {
    uint32_t fd = batch->entry->fd;
    if (batch->entry->flags & ENTRY_FIXED_FILE)
        return fd < batch->ring->slot_count ? batch->ring->slots[fd] : -1;
    batch->borrowed_fd = perform_borrow_stored(batch->tid, fd);
    return batch->borrowed_fd;
}

static void give_back(struct uring_batch *batch) {
    if (batch->borrowed_fd >= 0)
        close(batch->borrowed_fd);
    batch->borrowed_fd = -1;
}

static bool opens_inside(const struct entry *entry, struct invocation *invocation, int *flags) {
    return uring_open_find(entry, invocation, flags) && invocation->place.inside;
}

/* Keeps our copy of the table of files in step with a request that the kernel is going to carry out. */
static void follow_slots(struct uring_batch *batch, struct invocation *invocation) {
    const struct entry *entry = batch->entry;
    bool takes_slot =
        entry->opcode == URING_CLOSE || entry->opcode == URING_ACCEPT || entry->opcode == URING_SOCKET;
    int flags, fd = -1;
    if (entry->opcode == URING_FILES_UPDATE)
        ring_update_slots(batch->ring, batch->tid, entry->offset, entry->address, entry->length);
    if (!(takes_slot || entry_is_open(entry)) || entry->file_index == 0)
        return;
    if (entry_is_open(entry) && opens_inside(entry, invocation, &flags) &&
        place_is_stored(&invocation->place))
        fd = open(invocation->place.access_path, (flags & ~(O_CREAT | ONLY_ONCE)) | O_CLOEXEC);
    ring_set_slot(batch->ring, entry->file_index - 1, fd);
}

/* The kernel refuses drains in a ring once a completion has been skipped there. Our own requests are complete
 * by now, but those that were left to the kernel may not be. */
static void drop_drain(struct uring_batch *batch) {
    if (settings.detail == DETAIL_NOTHING)
        return;
    batch->entry->flags &= ~ENTRY_DRAINS;
    if (batch->ring->has_left_requests_to_kernel)
        trace_note(OP_CAVEAT,
                   "under chaoskit, a drain in an io_uring waits only for changes and syncs of files.", 0);
}

static bool leads_a_chain(const struct uring_batch *batch) {
    return (batch->entry->flags & ANY_LINK) && batch->predecessor <= DONE &&
           settings.detail != DETAIL_NOTHING;
}

/* No later request that changes a file depends on when one of these ends. */
static bool is_harmless(const struct entry *entry) {
    return entry_is_open(entry) || entry->opcode == URING_NOP || entry->opcode == URING_CLOSE ||
           entry->opcode == URING_LINK_TIMEOUT || entry->opcode == URING_STATX ||
           entry->opcode == URING_FADVISE;
}

static void hand_to_kernel(struct uring_batch *batch, struct invocation *invocation) {
    const struct entry *entry = batch->entry;
    if (batch->predecessor != NO_PREDECESSOR && entry->opcode != URING_LINK_TIMEOUT)
        rings_deliver(batch->ring, batch->chain);
    follow_slots(batch, invocation);
    batch->has_left_symlink |= entry->opcode == URING_SYMLINKAT;
    batch->ring->has_left_requests_to_kernel |= !is_harmless(entry);
    go_on_with(batch, is_harmless(entry) ? outcome_of(batch, false) : LEFT_TO_KERNEL);
}

/* Takes an open that we have made, or that changes nothing. What is linked behind it must learn if it fails.
 */
static void hand_over_open(struct uring_batch *batch, struct invocation *invocation, bool is_made) {
    int flags;
    bool is_found = uring_open_find(batch->entry, invocation, &flags);
    bool is_missing = !(flags & O_PATH) && (!is_found || (!invocation->place.exists && !(flags & O_CREAT)));
    if (leads_a_chain(batch) && is_missing) {
        fail(batch, ENOENT);
        return;
    }
    bool is_plain = !(flags & ONLY_ONCE) && (flags & O_TMPFILE) != O_TMPFILE && is_found &&
                    place_is_regular_file(&invocation->place);
    hand_to_kernel(batch, invocation);
    if ((is_made || (is_plain && batch->predecessor == DONE && settings.detail != DETAIL_NOTHING)) &&
        !uring_open_pin(batch->entry, invocation, flags, batch->pin_count++))
        trace_note(OP_UNKNOWN, "an open through io_uring with RESOLVE_IN_ROOT", 0);
    if (is_made && geteuid() != 0 && !(invocation->place.status.st_mode & S_IWUSR))
        trace_note_refusal("an open through io_uring that makes a read-only file");
}

static void pass_on(struct uring_batch *batch, struct invocation *invocation) {
    if (entry_is_open(batch->entry))
        hand_over_open(batch, invocation, false);
    else
        hand_to_kernel(batch, invocation);
}

/* A copy is often a read with a write linked behind it, so such a read is made here too. */
static bool read_for_successor(struct uring_batch *batch) {
    static struct iovec parts[IOV_MAX];
    const struct entry *entry = batch->entry;
    bool is_vector = entry->opcode == URING_READV;
    bool is_read = is_vector || entry->opcode == URING_READ || entry->opcode == URING_READ_FIXED;
    if (!is_read || !leads_a_chain(batch) || (entry->flags & ENTRY_SELECTS_BUFFER))
        return false;
    uint32_t part_count = is_vector ? entry->length : 1;
    parts[0] = (struct iovec){(void *)entry->address, entry->length};
    if (is_vector &&
        (part_count > IOV_MAX || !peer_read(batch->tid, entry->address, parts, part_count * sizeof *parts)))
        return false;
    struct iovec data = {NULL, 0};
    for (uint32_t i = 0; i < part_count; i++)
        data.iov_len += parts[i].iov_len;
    int fd = own_descriptor(batch);
    if (fd < 0 || !(data.iov_base = aligned_alloc(BLOCK_BYTES, block_ceiling(data.iov_len + 1))))
        return false;
    size_t wanted_bytes = data.iov_len;
    ssize_t result = preadv2(fd, &data, 1, entry->offset, 0);
    data.iov_len = result;
    if (result < 0)
        result = -errno;
    else if (result > 0 && process_vm_writev(batch->tid, &data, 1, parts, part_count, 0) != result)
        result = -EFAULT;
    free(data.iov_base);
    complete(batch, (struct completion){0}, result, result != (ssize_t)wanted_bytes);
    return true;
}

/* Returns false if the request is one for the kernel alone. */
static bool translate(struct uring_batch *batch, struct invocation *invocation) {
    if (!uring_translate(batch->entry, invocation))
        return false;
    const struct call *call = invocation->call;
    int fd = call->fd && !call->path ? own_descriptor(batch) : -1;
    invocation->has_own_descriptor = fd >= 0;
    invocation->completes_later = true;
    if (fd >= 0)
        invocation->arguments[call->fd - 1] = fd;
    return fd >= 0 || !(batch->entry->flags & ENTRY_FIXED_FILE);
}

static bool opens_into_any_slot(const struct entry *entry, struct invocation *invocation) {
    int flags;
    return settings.detail != DETAIL_NOTHING && entry_is_open(entry) && entry->file_index == ANY_SLOT &&
           opens_inside(entry, invocation, &flags);
}

/* Returns the errno of a request that must fail before it is looked at any further, or 0. */
static int refusal_of(struct uring_batch *batch, struct invocation *invocation) {
    if (batch->predecessor == FAILED || batch->predecessor == FAILED_SILENTLY)
        return ECANCELED;
    if (opens_into_any_slot(batch->entry, invocation)) {
        trace_note_refusal("an open into whichever slot of its io_uring is free");
        return EINVAL;
    }
    bool goes_by_path = uring_translate(batch->entry, invocation) && invocation->call->path;
    if (batch->has_left_symlink && goes_by_path && batch->entry->opcode != URING_SYMLINKAT) {
        trace_note_refusal("a request of io_uring that may go through a symlink of the same batch");
        return EOPNOTSUPP;
    }
    return uring_open_refusal(batch->entry, invocation);
}

static bool next(struct batch *base, struct invocation *invocation) {
    static uint64_t chain_count;
    struct uring_batch *batch = (struct uring_batch *)base;
    while (batch->next_position < batch->count) {
        give_back(batch);
        batch->entry = queue_entry(&batch->queue, batch->next_position++);
        if (!batch->entry)
            return false;
        if (batch->entry->flags & ENTRY_DRAINS) {
            rings_deliver(batch->ring, 0);
            drop_drain(batch);
        }
        if (batch->predecessor == NO_PREDECESSOR)
            batch->chain = ++chain_count;
        if (batch->predecessor == DONE && batch->entry->opcode != URING_LINK_TIMEOUT)
            rings_record_chain(batch->chain);
        int error = refusal_of(batch, invocation);
        if (error)
            fail(batch, error);
        else if (translate(batch, invocation))
            return true;
        else if (!read_for_successor(batch))
            pass_on(batch, invocation);
    }
    return false;
}

static int64_t carry_out(struct batch *base, struct invocation *invocation, uint64_t kept_bytes) {
    struct uring_batch *batch = (struct uring_batch *)base;
    if (batch->predecessor == LEFT_TO_KERNEL) {
        trace_note_refusal("a change through io_uring that is linked behind a request on no file");
        return -EOPNOTSUPP;
    }
    if (!perform_is_possible(invocation)) {
        trace_note_refusal("a splice, a setxattr or an O_TMPFILE through io_uring");
        return -EOPNOTSUPP;
    }
    holding_notice_sync(0);
    return perform(invocation, kept_bytes);
}

static void settle(struct batch *base, struct invocation *invocation, int64_t result) {
    struct uring_batch *batch = (struct uring_batch *)base;
    if (entry_is_open(batch->entry) && result >= 0) {
        close(result);
        hand_over_open(batch, invocation, true);
    } else if (result < 0) {
        fail(batch, -result);
    } else {
        complete(batch, completion_take(invocation), result, invocation->op.record.flags & FLAG_CUT);
    }
}

/* A write or a sync outside is made here all the same if the file may be moved in, or if something is linked
 * behind it. What is linked behind a call that is bound to fail must learn of that too. */
static void leave_to_kernel(struct batch *base, struct invocation *invocation) {
    struct uring_batch *batch = (struct uring_batch *)base;
    bool matters = leads_a_chain(batch) || (invocation->may_be_moved_in && batch->predecessor <= DONE);
    if (invocation->has_own_descriptor && matters && perform_is_possible(invocation))
        settle(base, invocation, perform(invocation, invocation->op.record.length));
    else if (matters && batch->entry->opcode == URING_MKDIRAT && invocation->place.exists)
        fail(batch, EEXIST);
    else if (matters && batch->entry->opcode == URING_UNLINKAT && !invocation->place.exists)
        fail(batch, ENOENT);
    else
        pass_on(batch, invocation);
}

static void end(struct batch *base) {
    struct uring_batch *batch = (struct uring_batch *)base;
    rings_deliver_or_hold();
    give_back(batch);
    queue_unmap(&batch->queue);
    ring_release(batch->ring);
    free(batch);
}

struct batch *uring_begin_batch(pid_t tid, const uint64_t arguments[6]) {
    struct ring *ring = rings_acquire(tid, arguments[0]);
    if (!ring)
        return NULL;
    struct uring_batch *batch = malloc(sizeof *batch);
    if (!batch)
        fatal(errno, "cannot follow io_uring");
    *batch = (struct uring_batch){.batch = {next, carry_out, settle, leave_to_kernel, end},
                                  .tid = tid,
                                  .ring = ring,
                                  .borrowed_fd = -1};
    if (!queue_map(&batch->queue, ring->fd, &ring->layout)) {
        end(&batch->batch);
        return NULL;
    }
    batch->count = smaller((uint32_t)arguments[1], queue_length(&batch->queue));
    return &batch->batch;
}
