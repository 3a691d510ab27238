/* Maps the submission queue of a ring, and puts completions into a ring from outside its process. */
#pragma once
#include "uring_abi.h"

#include <stdbool.h>
#include <stddef.h>

struct queue {
    struct io_uring_params layout;
    char *rings, *entries;
    size_t rings_bytes, entries_bytes;
};

bool queue_map(struct queue *queue, int ring_fd, const struct io_uring_params *layout);
void queue_unmap(struct queue *queue);

/* Counts the entries that the kernel has not taken yet, and gives one of them, or NULL if it is invalid. */
uint32_t queue_length(const struct queue *queue);
struct entry *queue_entry(const struct queue *queue, uint32_t position);

/* Posting needs IORING_OP_MSG_RING, of Linux 5.18. */
bool queue_can_post(void);
bool queue_post(int ring_fd, uint64_t user_data, int32_t result);
