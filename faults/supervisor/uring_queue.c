/* A completion is posted as a message, from a small ring of the supervisor's own. */
#include "uring_queue.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static int own_fd = -1;
static struct queue own_queue;

static size_t entry_bytes(const struct io_uring_params *layout) {
    return layout->flags & SETUP_LARGE_ENTRIES ? 2 * sizeof(struct entry) : sizeof(struct entry);
}

static char *map_part(int ring_fd, size_t size, off_t part) {
    char *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring_fd, part);
    return address == MAP_FAILED ? NULL : address;
}

bool queue_map(struct queue *queue, int ring_fd, const struct io_uring_params *layout) {
    queue->layout = *layout;
    queue->rings_bytes = layout->cq_off.cqes + layout->cq_entries * sizeof(struct io_uring_cqe);
    if (!(layout->flags & SETUP_NO_ARRAY)) /* The array comes last. */
        queue->rings_bytes = layout->sq_off.array + layout->sq_entries * sizeof(uint32_t);
    queue->entries_bytes = layout->sq_entries * entry_bytes(layout);
    queue->rings = map_part(ring_fd, queue->rings_bytes, IORING_OFF_SQ_RING);
    queue->entries = map_part(ring_fd, queue->entries_bytes, IORING_OFF_SQES);
    return queue->rings && queue->entries;
}

void queue_unmap(struct queue *queue) {
    if (queue->rings)
        munmap(queue->rings, queue->rings_bytes);
    if (queue->entries)
        munmap(queue->entries, queue->entries_bytes);
}

static uint32_t *word_at(const struct queue *queue, uint32_t offset) {
    return (uint32_t *)(queue->rings + offset);
}

static uint32_t load(const struct queue *queue, uint32_t offset) {
    return __atomic_load_n(word_at(queue, offset), __ATOMIC_ACQUIRE);
}

static void advance(const struct queue *queue, uint32_t offset) {
    __atomic_fetch_add(word_at(queue, offset), 1, __ATOMIC_RELEASE);
}

uint32_t queue_length(const struct queue *queue) {
    uint32_t length = load(queue, queue->layout.sq_off.tail) - load(queue, queue->layout.sq_off.head);
    return length < queue->layout.sq_entries ? length : queue->layout.sq_entries;
}

struct entry *queue_entry(const struct queue *queue, uint32_t position) {
    const struct io_uring_params *layout = &queue->layout;
    uint32_t index = (load(queue, layout->sq_off.head) + position) % layout->sq_entries;
    if (!(layout->flags & SETUP_NO_ARRAY))
        index = word_at(queue, layout->sq_off.array)[index];
    return index < layout->sq_entries ? (struct entry *)(queue->entries + index * entry_bytes(layout)) : NULL;
}

/* The own ring has one entry, which its array names from the start. */
static bool run(struct entry request) {
    const struct io_cqring_offsets *completions = &own_queue.layout.cq_off;
    *queue_entry(&own_queue, 0) = request;
    advance(&own_queue, own_queue.layout.sq_off.tail);
    if (syscall(SYS_io_uring_enter, own_fd, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) != 1)
        return false;
    bool has_succeeded = false;
    while (load(&own_queue, completions->head) != load(&own_queue, completions->tail)) {
        uint32_t index = load(&own_queue, completions->head) % own_queue.layout.cq_entries;
        has_succeeded = ((struct io_uring_cqe *)(own_queue.rings + completions->cqes))[index].res >= 0;
        advance(&own_queue, completions->head);
    }
    return has_succeeded;
}

bool queue_post(int ring_fd, uint64_t user_data, int32_t result) {
    return run(
        (struct entry){.opcode = URING_MSG_RING, .fd = ring_fd, .length = result, .offset = user_data});
}

bool queue_can_post(void) {
    static bool has_tried, can_post;
    struct io_uring_params layout = {0};
    if (has_tried)
        return can_post;
    has_tried = true;
    own_fd = syscall(SYS_io_uring_setup, 1, &layout);
    can_post = own_fd >= 0 && queue_map(&own_queue, own_fd, &layout) && queue_post(own_fd, 0, 0);
    return can_post;
}
