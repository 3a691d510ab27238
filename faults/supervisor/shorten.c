/* Changes the length of a stopped thread's write, in its registers and, for a vector, in its memory. */
#include "shorten.h"

#include "../common/peer.h"
#include "registers.h"

#include <sys/ptrace.h>
#include <sys/uio.h>

/* Cuts the part in which the kept bytes end, and returns how many parts are left. */
static uint64_t shorten_vector(const struct invocation *invocation, uint64_t kept_bytes,
                               struct shortening *shortening) {
    uint64_t part_count = argument(invocation, invocation->call->length);
    for (uint64_t i = 0; i < part_count; i++) {
        struct iovec part;
        uint64_t address = argument(invocation, invocation->call->buffer) + i * sizeof part;
        if (!peer_read(invocation->tid, address, &part, sizeof part))
            break;
        if (part.iov_len >= kept_bytes) {
            shortening->part_length_address = address + offsetof(struct iovec, iov_len);
            shortening->part_length = part.iov_len;
            ptrace(PTRACE_POKEDATA, invocation->tid, shortening->part_length_address, kept_bytes);
            return i + 1;
        }
        kept_bytes -= part.iov_len;
    }
    return part_count; /* Another thread has changed the vector since it was decoded. */
}

struct shortening shorten_call(const struct invocation *invocation, uint64_t kept_bytes) {
    struct shortening shortening = {.is_active = true};
    uint64_t length = kept_bytes;
    if (invocation->call->shape == VECTOR)
        length = shorten_vector(invocation, kept_bytes, &shortening);
    registers_set_argument(invocation->tid, invocation->call->length, length);
    return shortening;
}

void shorten_undo(const struct invocation *invocation, struct shortening *shortening) {
    if (!shortening->is_active)
        return;
    int length_argument = invocation->call->length;
    registers_set_argument(invocation->tid, length_argument, argument(invocation, length_argument));
    if (shortening->part_length_address)
        ptrace(PTRACE_POKEDATA, invocation->tid, shortening->part_length_address, shortening->part_length);
    *shortening = (struct shortening){0};
}
