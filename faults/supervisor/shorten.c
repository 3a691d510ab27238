#include "shorten.h"

#include "registers.h"

#include <sys/ptrace.h>
#include <sys/uio.h>

struct shortening shorten_call(const struct invocation *it, uint64_t kept_bytes) {
    struct shortening done = {.active = true};
    uint64_t length = kept_bytes;
    if (it->call->shape == VECTOR) {
        struct iovec part;
        uint64_t address = argument(it, it->call->buffer);
        for (length = 1; read_memory(it->tid, address, &part, sizeof part);
             length++, address += sizeof part) {
            if (part.iov_len >= kept_bytes) {
                done.length_address = address + offsetof(struct iovec, iov_len);
                done.length = part.iov_len;
                ptrace(PTRACE_POKEDATA, it->tid, done.length_address, kept_bytes);
                break;
            }
            kept_bytes -= part.iov_len;
        }
    }
    registers_set_argument(it->tid, it->call->length, length);
    return done;
}

void shorten_undo(const struct invocation *it, struct shortening *done) {
    if (done->active)
        registers_set_argument(it->tid, it->call->length, argument(it, it->call->length));
    if (done->length_address)
        ptrace(PTRACE_POKEDATA, it->tid, done->length_address, done->length);
    *done = (struct shortening){0};
}
