/* Has the kernel try each page, since it answers a bad address with an error and not with a signal.
 *
 * A handler for SIGSEGV would get in the way of the program's own, and process_vm_readv is often denied just
 * where ptrace is, which is where this library is needed. */
#include "memory.h"

#include "../common/kernel.h"

#include <errno.h>
#include <string.h>

#define MIN_PAGE_BYTES 4096 /* Every page size is a multiple of this. */
#define KERNEL_SIGSET_BYTES 8
#define INVALID_HOW (-1)

/* rt_sigprocmask copies the set before it looks at `how`. So with an invalid `how` it changes nothing, and
 * fails with EINVAL if the address is readable, and with EFAULT if not. The address is aligned, so that the
 * set lies within its page. If that makes it NULL, the call succeeds, which rightly counts as unreadable. */
static bool page_is_readable(uintptr_t address) {
    uintptr_t aligned = address - address % KERNEL_SIGSET_BYTES;
    return KERNEL_CALL(rt_sigprocmask, INVALID_HOW, aligned, 0, KERNEL_SIGSET_BYTES) == -EINVAL;
}

static size_t bytes_left_in_page(uintptr_t address) {
    return MIN_PAGE_BYTES - address % MIN_PAGE_BYTES;
}

bool memory_is_readable(const void *start, size_t count) {
    uintptr_t address = (uintptr_t)start;
    for (size_t checked = 0; checked < count; checked += bytes_left_in_page(address + checked))
        if (!page_is_readable(address + checked))
            return false;
    return true;
}

bool memory_measure_string(const char *string, size_t max_bytes, size_t *length) {
    /* A page is tried only if the string reaches it, since the one after its end may be unmapped. */
    for (size_t checked = 0; checked < max_bytes;) {
        uintptr_t address = (uintptr_t)string + checked;
        if (!page_is_readable(address))
            return false;
        size_t available = bytes_left_in_page(address);
        size_t found = strnlen((const char *)address, available);
        checked += found;
        if (found < available) {
            *length = checked;
            return checked < max_bytes;
        }
    }
    return false;
}
