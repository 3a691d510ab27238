/* Knows the program's io_uring instances: how each is laid out, which files are registered in it, and which
 * completions it is still owed. */
#pragma once
#include "completion.h"
#include "uring_abi.h"

struct ring {
    struct ring *next;
    uint64_t inode;
    pid_t holder; /* This thread was the last one seen to have it open, with the next descriptor. */
    int holders_fd;
    struct io_uring_params layout;
    /* We have a descriptor for it only while that is needed, so that the program's close is the last. */
    int fd;
    unsigned users;
    int *slots; /* This is our copy of each registered file that a disk holds, or else -1. */
    uint32_t slot_count;
    bool has_left_requests_to_kernel;
};

/* These take a call's arguments before it runs. They return 0, or the errno that it must fail with. */
int rings_before_setup(pid_t tid, const uint64_t arguments[6]);
int rings_before_register(const uint64_t arguments[6]);

void rings_after_setup(pid_t tid, const uint64_t arguments[6], int64_t result);
void rings_after_register(pid_t tid, const uint64_t arguments[6], int64_t result);

/* Lets go of the registered files of each ring that no process has open any more, and so of their locks. */
void rings_let_go_of_closed(void);

/* Returns NULL if the descriptor is no ring that we know. Otherwise the caller must release it. */
struct ring *rings_acquire(pid_t tid, int fd);
void ring_release(struct ring *ring);

/* The slot, counted from 0, takes over the descriptor, which may be -1. */
void ring_set_slot(struct ring *ring, uint32_t slot, int fd);
void ring_update_slots(struct ring *ring, pid_t tid, uint32_t first_slot, uint64_t fds_address,
                       uint32_t count);

/* The completion is recorded, and with `posts` the program gets the result, when it is delivered. Requests
 * that are linked have the same `chain`. */
void ring_owe(struct ring *ring, uint64_t chain, struct completion completion, bool posts, uint64_t user_data,
              int32_t result);

/* Records the completions of a chain now, since a request that is linked behind them is about to begin. */
void rings_record_chain(uint64_t chain);

/* Delivers what is owed in this ring, or in any if that is NULL. Unless `chain` is 0, only that one is meant.
 */
void rings_deliver(const struct ring *ring, uint64_t chain);

/* Delivers now, unless syncs are held back. rings_end_hold() then does, and says whether it is needed again.
 */
void rings_deliver_or_hold(void);
bool rings_end_hold(void);
