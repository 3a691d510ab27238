/* The last step down from a wrapper: here a call that the library has followed reaches the kernel. */
#include "marked.h"

#include "../common/kernel.h"
#include "../common/peer.h"

#include <pthread.h>
#include <string.h>
#include <sys/uio.h>

static long call_with_mark(const struct call *call, const uint64_t arguments[6]) {
    uint64_t marked[6];
    memcpy(marked, arguments, sizeof marked);
    uint64_t *carrier = &marked[call_mark_argument(call) - 1];
    *carrier = with_seen_mark(*carrier);
    return kernel_call(call->number, marked);
}

long marked_call(const struct invocation *invocation) {
    return call_with_mark(invocation->call, invocation->arguments);
}

long marked_call_cancellable(const struct invocation *invocation) {
    int former_type;
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &former_type);
    long result = marked_call(invocation);
    pthread_setcanceltype(former_type, NULL);
    return result;
}

/* The program's vector may be read-only, so a copy of it is cut. */
static long call_with_shortened_vector(const struct invocation *invocation, uint64_t kept_bytes) {
    const struct call *call = invocation->call;
    struct iovec parts[IOV_MAX];
    uint64_t part_count = argument(invocation, call->length);
    assert(part_count <= IOV_MAX); /* With more, decode() would have found no operation. */
    if (!peer_read(invocation->tid, argument(invocation, call->buffer), parts, part_count * sizeof *parts))
        return marked_call(invocation); /* The kernel will refuse it. */
    uint64_t kept_parts = 0;
    for (; kept_parts < part_count && kept_bytes > 0; kept_parts++) {
        parts[kept_parts].iov_len = smaller(parts[kept_parts].iov_len, kept_bytes);
        kept_bytes -= parts[kept_parts].iov_len;
    }
    uint64_t arguments[6];
    memcpy(arguments, invocation->arguments, sizeof arguments);
    arguments[call->buffer - 1] = (uintptr_t)parts;
    arguments[call->length - 1] = kept_parts;
    return call_with_mark(call, arguments);
}

long marked_call_shortened(const struct invocation *invocation, uint64_t kept_bytes) {
    const struct call *call = invocation->call;
    assert(call->length);
    if (call->shape == VECTOR)
        return call_with_shortened_vector(invocation, kept_bytes);
    uint64_t arguments[6];
    memcpy(arguments, invocation->arguments, sizeof arguments);
    arguments[call->length - 1] = kept_bytes;
    return call_with_mark(call, arguments);
}
