/* Goes through the submission queue, and keeps the promises of links and drains among the requests. */
#include "uring_batch.h"

#include "../common/operands.h"
#include "../common/peer_other.h"
#include "../common/shared.h"
#include "../common/trace.h"
#include "holding.h"
#include "perform.h"
#include "uring_calls.h"
#include "uring_queue.h"
#include "uring_rings.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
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
    struct entry *entry; /* This is the present request, in the program's queue. */
    int borrowed_fd;
};

static bool is_open(const struct entry *entry) {
    return entry->opcode == URING_OPENAT || entry->opcode == URING_OPENAT2;
}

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
    ring_owe(batch->ring, completion, posts, entry->user_data, result);
    go_on_with(batch, outcome_of(batch, has_failed));
    *entry = (struct entry){.opcode = URING_NOP, .flags = (entry->flags & ANY_LINK) | ENTRY_SKIPS_SUCCESS};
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

/* Finds the file that an open names, even if it only reads, and says whether that is inside. */
static bool opens_inside(const struct entry *entry, struct invocation *invocation, int *flags) {
    uring_translate(entry, invocation);
    invocation->call =
        call_for(entry->opcode == URING_OPENAT ? SYS_openat : SYS_openat2, invocation->arguments, true);
    return find_opened(invocation, flags) && invocation->place.inside;
}

/* Keeps our copy of the table of files in step with a request that the kernel is going to carry out. */
static void follow_slots(struct uring_batch *batch, struct invocation *invocation) {
    const struct entry *entry = batch->entry;
    bool takes_slot =
        entry->opcode == URING_CLOSE || entry->opcode == URING_ACCEPT || entry->opcode == URING_SOCKET;
    int flags, fd = -1;
    if (entry->opcode == URING_FILES_UPDATE)
        ring_update_slots(batch->ring, batch->tid, entry->offset, entry->address, entry->length);
    if (!(takes_slot || is_open(entry)) || entry->file_index == 0)
        return;
    if (is_open(entry) && opens_inside(entry, invocation, &flags) && place_is_stored(&invocation->place))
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

static void hand_to_kernel(struct uring_batch *batch, struct invocation *invocation) {
    const struct entry *entry = batch->entry;
    /* Nothing that a later request could do to a file depends on when one of these ends. */
    bool is_harmless = is_open(entry) || entry->opcode == URING_NOP || entry->opcode == URING_CLOSE ||
                       entry->opcode == URING_LINK_TIMEOUT;
    if (batch->predecessor != NO_PREDECESSOR && entry->opcode != URING_LINK_TIMEOUT)
        rings_deliver();
    follow_slots(batch, invocation);
    batch->ring->has_left_requests_to_kernel |= !is_harmless;
    go_on_with(batch, is_harmless ? outcome_of(batch, false) : LEFT_TO_KERNEL);
}

static bool leads_a_chain(const struct uring_batch *batch) {
    return (batch->entry->flags & ANY_LINK) && batch->predecessor <= DONE &&
           settings.detail != DETAIL_NOTHING;
}

/* A copy is often a read with a write linked behind it, so such a read is made here too. */
static bool read_for_successor(struct uring_batch *batch) {
    const struct entry *entry = batch->entry;
    bool is_read = entry->opcode == URING_READ || entry->opcode == URING_READ_FIXED;
    if (!is_read || !leads_a_chain(batch) || (entry->flags & ENTRY_SELECTS_BUFFER))
        return false;
    int fd = own_descriptor(batch);
    struct iovec data = {fd < 0 ? NULL : aligned_alloc(BLOCK_BYTES, block_ceiling(entry->length + 1)),
                         entry->length};
    if (!data.iov_base)
        return false;
    ssize_t result = preadv2(fd, &data, 1, entry->offset, 0);
    if (result < 0)
        result = -errno;
    else if (!peer_write(batch->tid, entry->address, data.iov_base, result))
        result = -EFAULT;
    free(data.iov_base);
    complete(batch, (struct completion){0}, result, result != entry->length);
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
    return settings.detail != DETAIL_NOTHING && is_open(entry) && entry->file_index == ANY_SLOT &&
           opens_inside(entry, invocation, &flags);
}

static bool next(struct batch *base, struct invocation *invocation) {
    struct uring_batch *batch = (struct uring_batch *)base;
    while (batch->next_position < batch->count) {
        give_back(batch);
        batch->entry = queue_entry(&batch->queue, batch->next_position++);
        if (!batch->entry)
            return false;
        if (batch->entry->flags & ENTRY_DRAINS) {
            rings_deliver();
            drop_drain(batch);
        }
        if (batch->predecessor == DONE && batch->entry->opcode != URING_LINK_TIMEOUT)
            rings_record_latest();
        if (batch->predecessor == FAILED || batch->predecessor == FAILED_SILENTLY) {
            fail(batch, ECANCELED);
        } else if (opens_into_any_slot(batch->entry, invocation)) {
            trace_note_refusal("an open into whichever slot of its io_uring is free");
            fail(batch, EINVAL);
        } else if (translate(batch, invocation)) {
            return true;
        } else if (!read_for_successor(batch)) {
            hand_to_kernel(batch, invocation);
        }
    }
    return false;
}

static int64_t carry_out(struct batch *base, struct invocation *invocation, uint64_t kept_bytes) {
    struct uring_batch *batch = (struct uring_batch *)base;
    if (batch->predecessor == LEFT_TO_KERNEL || !perform_is_possible(invocation)) {
        trace_note_refusal("a request of io_uring that chaoskit can't follow, such as a splice into a file");
        return -EOPNOTSUPP;
    }
    holding_notice_sync(0);
    return perform(invocation, kept_bytes);
}

/* We have made or truncated the file. Only the kernel can give the program a descriptor for it. */
static void open_again(struct uring_batch *batch, struct invocation *invocation) {
    struct entry *entry = batch->entry;
    struct open_how how = {.flags = entry->op_flags};
    if (entry->opcode == URING_OPENAT2)
        read_argument(invocation, invocation->call->buffer, &how, sizeof how);
    entry->opcode = URING_OPENAT;
    entry->offset = 0;
    entry->length = 0;
    entry->op_flags = how.flags & ~(O_CREAT | ONLY_ONCE);
    hand_to_kernel(batch, invocation);
}

static void settle(struct batch *base, struct invocation *invocation, int64_t result) {
    struct uring_batch *batch = (struct uring_batch *)base;
    if (is_open(batch->entry) && result >= 0) {
        close(result);
        open_again(batch, invocation);
    } else if (result < 0) {
        fail(batch, -result);
    } else {
        complete(batch, completion_take(invocation), result, invocation->op.record.flags & FLAG_CUT);
    }
}

/* A write or a sync outside is made here all the same if something is linked behind it, such as a rename. */
static void leave_to_kernel(struct batch *base, struct invocation *invocation) {
    struct uring_batch *batch = (struct uring_batch *)base;
    if (invocation->has_own_descriptor && leads_a_chain(batch) && perform_is_possible(invocation))
        settle(base, invocation, perform(invocation, invocation->op.record.length));
    else
        hand_to_kernel(batch, invocation);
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
        err(1, "cannot follow io_uring");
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
