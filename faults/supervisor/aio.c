/* Only the kernel can put an event into a context's ring, so it is still given every request.
 *
 * If that went as the program asked, the kernel just does the same again. Otherwise it is given an empty
 * write in its place, and the result in the event is corrected before the program can see it. */
#include "aio.h"

#include "../common/peer.h"
#include "../common/peer_other.h"
#include "completion.h"
#include "fatal.h"
#include "perform.h"
#include "proc.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A context is the address of this, in the program's memory. The events follow it. */
struct ring_header {
    uint32_t id, size, head, tail, magic, features[2], header_bytes;
};

struct aio_request {
    struct aio_request *next;
    pid_t pid;
    uint64_t context;
    uint64_t address; /* An event names its request by this address, and by the `aio_data` that was there. */
    struct iocb original; /* This is what the program has submitted. */
    pid_t submitter;      /* This is 0 once io_submit has returned. */
    int64_t position;     /* This is its place in that call's array. */
    uint32_t ring_cursor; /* Its event does not come before this place in the ring. */
    struct completion completion;
    bool needs_correction;
    bool was_declined; /* We have made it, and the kernel had no room. The program may submit it again. */
    int64_t result;
};

struct aio_batch {
    struct batch batch;
    pid_t tid, pid;
    uint64_t context, array_address;
    int64_t count, next_position;
    uint64_t address; /* This and the next two describe the present request. */
    struct iocb iocb;
    int fd;
};

static struct aio_request *requests; /* The oldest comes first. */

static bool is_event_of(const struct io_event *event, const struct aio_request *request) {
    return event->obj == request->address && event->data == request->original.aio_data;
}

static uint64_t event_address(const struct aio_request *request, uint32_t place) {
    return request->context + sizeof(struct ring_header) + place * sizeof(struct io_event);
}

/* Moves `place` up to the request's event, and returns false if it comes to `end` first. */
static bool seek_event(const struct aio_request *request, const struct ring_header *ring, uint32_t *place,
                       uint32_t end) {
    struct io_event event;
    for (; end < ring->size && *place != end; *place = (*place + 1) % ring->size)
        if (peer_read(request->pid, event_address(request, *place), &event, sizeof event) &&
            is_event_of(&event, request))
            return true;
    return false;
}

static void drop_finished_requests(void) {
    for (struct aio_request **link = &requests; *link;) {
        struct aio_request *request = *link;
        if (request->submitter || request->completion.path || request->needs_correction ||
            request->was_declined) {
            link = &request->next;
        } else {
            *link = request->next;
            free(request);
        }
    }
}

/* A program may submit one iocb several times. The event at `place` is then used up for the later ones. */
static void skip_for_twins(const struct aio_request *request, const struct ring_header *ring) {
    for (struct aio_request *later = request->next; later; later = later->next)
        if (later->pid == request->pid && later->address == request->address &&
            later->original.aio_data == request->original.aio_data)
            later->ring_cursor = (request->ring_cursor + 1) % ring->size;
}

void aio_catch_up(void) {
    for (struct aio_request *request = requests; request; request = request->next) {
        struct ring_header ring;
        if (request->completion.path && !request->was_declined &&
            peer_read(request->pid, request->context, &ring, sizeof ring) &&
            seek_event(request, &ring, &request->ring_cursor, ring.head)) {
            completion_record(&request->completion);
            skip_for_twins(request, &ring);
        }
    }
    drop_finished_requests();
}

void aio_complete(pid_t pid, uint64_t context) {
    for (struct aio_request *request = requests; request; request = request->next) {
        if (request->pid == pid && (!context || request->context == context)) {
            completion_record(&request->completion);
            request->needs_correction = false;
            request->was_declined = false;
        }
    }
    drop_finished_requests();
}

static void correct_in_ring(const struct aio_request *request) {
    struct ring_header ring;
    if (!peer_read(request->pid, request->context, &ring, sizeof ring))
        return;
    uint32_t place = ring.head;
    if (seek_event(request, &ring, &place, ring.tail))
        peer_write(request->pid, event_address(request, place) + offsetof(struct io_event, res),
                   &request->result, sizeof request->result);
}

void aio_submitted(pid_t tid, int64_t result) {
    for (struct aio_request *request = requests; request; request = request->next) {
        if (request->submitter != tid)
            continue;
        request->submitter = 0;
        if (request->needs_correction) {
            peer_write(tid, request->address, &request->original, sizeof request->original);
            if (request->position < result)
                correct_in_ring(request);
        }
        request->was_declined = request->position >= result;
    }
    drop_finished_requests();
}

void aio_got_events(pid_t tid, uint64_t events_address, int64_t result) {
    for (int64_t i = 0; i < result && requests; i++) {
        struct io_event event;
        uint64_t address = events_address + i * sizeof event;
        if (!peer_read(tid, address, &event, sizeof event))
            return;
        for (struct aio_request *request = requests; request; request = request->next) {
            if (!request->needs_correction || request->was_declined || !is_event_of(&event, request) ||
                request->pid != proc_process_of(tid))
                continue;
            event.res = request->result;
            peer_write(tid, address, &event, sizeof event);
            peer_write(tid, request->address, &request->original,
                       request->submitter ? sizeof request->original : 0);
            request->needs_correction = false;
            break;
        }
    }
    aio_catch_up();
}

static bool translate(const struct iocb *iocb, struct invocation *invocation) {
    const uint64_t arguments[6] = {iocb->aio_fildes,  iocb->aio_buf, iocb->aio_nbytes, iocb->aio_offset, 0,
                                   iocb->aio_rw_flags};
    for (int i = 0; i < 6; i++)
        invocation->arguments[i] = arguments[i];
    switch (iocb->aio_lio_opcode) {
    case IOCB_CMD_PWRITE:
        invocation->call = &WRITE_REQUEST;
        return true;
    case IOCB_CMD_PWRITEV:
        invocation->call = call_for(SYS_pwritev2, arguments, 0);
        return true;
    case IOCB_CMD_FSYNC:
    case IOCB_CMD_FDSYNC:
        invocation->call =
            call_for(iocb->aio_lio_opcode == IOCB_CMD_FSYNC ? SYS_fsync : SYS_fdatasync, arguments, 0);
        return true;
    default:
        return false;
    }
}

static void give_back(struct aio_batch *batch) {
    if (batch->fd >= 0)
        close(batch->fd);
    batch->fd = -1;
}

/* A buffered write is over when io_submit returns, so a later sync covers it. */
static bool is_really_asynchronous(const struct aio_batch *batch, const struct invocation *invocation) {
    return invocation->call->kind != OP_WRITE || (fcntl(batch->fd, F_GETFL) & O_DIRECT);
}

/* An empty write is complete at once. A sync of a directory has no such substitute, and just runs. */
static void substitute(const struct aio_batch *batch) {
    struct iocb empty = batch->iocb;
    if ((fcntl(batch->fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return;
    empty.aio_lio_opcode = IOCB_CMD_PWRITE;
    empty.aio_nbytes = 0;
    peer_write(batch->tid, batch->address, &empty, sizeof empty);
}

/* Says whether the present request has been made at an earlier call, and so must not be made again. */
static bool take_up_declined(const struct aio_batch *batch) {
    struct aio_request *request = requests;
    while (request &&
           !(request->was_declined && request->pid == batch->pid && request->address == batch->address))
        request = request->next;
    if (!request)
        return false;
    request->was_declined = false;
    if (memcmp(&request->original, &batch->iocb, sizeof batch->iocb) != 0) {
        completion_record(&request->completion);
        request->needs_correction = false;
        return false;
    }
    request->submitter = batch->tid;
    request->position = batch->next_position - 1;
    if (request->needs_correction)
        substitute(batch);
    return true;
}

static bool next(struct batch *base, struct invocation *invocation) {
    struct aio_batch *batch = (struct aio_batch *)base;
    give_back(batch);
    while (batch->next_position < batch->count) {
        uint64_t slot = batch->array_address + batch->next_position++ * sizeof batch->address;
        if (!peer_read(batch->tid, slot, &batch->address, sizeof batch->address) ||
            !peer_read(batch->tid, batch->address, &batch->iocb, sizeof batch->iocb))
            return false;
        if (!translate(&batch->iocb, invocation))
            continue;
        batch->fd = perform_borrow_stored(batch->tid, batch->iocb.aio_fildes);
        if (take_up_declined(batch)) {
            give_back(batch);
            continue;
        }
        invocation->has_own_descriptor = batch->fd >= 0;
        if (invocation->has_own_descriptor)
            invocation->arguments[0] = batch->fd;
        invocation->completes_later = is_really_asynchronous(batch, invocation);
        return true;
    }
    return false;
}

static int64_t carry_out(struct batch *base, struct invocation *invocation, uint64_t kept_bytes) {
    (void)base;
    return perform(invocation, kept_bytes);
}

static bool can_be_repeated(const struct aio_batch *batch, const struct invocation *invocation,
                            int64_t result) {
    if (result < 0 || (invocation->op.record.flags & FLAG_CUT))
        return false;
    bool appends = (fcntl(batch->fd, F_GETFL) & O_APPEND) || (batch->iocb.aio_rw_flags & RWF_APPEND);
    return invocation->call->kind != OP_WRITE || !appends;
}

static void settle(struct batch *base, struct invocation *invocation, int64_t result) {
    struct aio_batch *batch = (struct aio_batch *)base;
    struct ring_header ring = {0};
    struct aio_request *request = malloc(sizeof *request), **end = &requests;
    if (!request)
        fatal(errno, "cannot follow a request");
    peer_read(batch->tid, batch->context, &ring, sizeof ring);
    *request = (struct aio_request){.pid = batch->pid,
                                    .context = batch->context,
                                    .address = batch->address,
                                    .original = batch->iocb,
                                    .submitter = batch->tid,
                                    .position = batch->next_position - 1,
                                    .ring_cursor = ring.head,
                                    .completion = completion_take(invocation),
                                    .needs_correction = !can_be_repeated(batch, invocation, result),
                                    .result = result};
    if (request->needs_correction)
        substitute(batch);
    for (; *end; end = &(*end)->next) {
        /* A program that takes its events from the ring by itself has had the earlier one corrected there. */
        if (!(*end)->submitter && !(*end)->was_declined && (*end)->pid == batch->pid &&
            (*end)->address == batch->address)
            (*end)->needs_correction = false;
    }
    *end = request;
}

/* A file outside that may be moved in counts as synced only once the program has the event. */
static void leave_to_kernel(struct batch *base, struct invocation *invocation) {
    if (invocation->may_be_moved_in && invocation->completes_later && invocation->has_own_descriptor)
        settle(base, invocation, perform(invocation, invocation->op.record.length));
}

static void end(struct batch *base) {
    give_back((struct aio_batch *)base);
    free(base);
}

struct batch *aio_begin_batch(pid_t tid, const uint64_t arguments[6]) {
    struct aio_batch *batch = malloc(sizeof *batch);
    if (!batch)
        fatal(errno, "cannot follow a request");
    *batch = (struct aio_batch){.batch = {next, carry_out, settle, leave_to_kernel, end},
                                .tid = tid,
                                .pid = proc_process_of(tid),
                                .context = arguments[0],
                                .count = arguments[1],
                                .array_address = arguments[2],
                                .fd = -1};
    return &batch->batch;
}
