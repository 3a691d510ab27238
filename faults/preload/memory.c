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
#define NO_PAGE UINTPTR_MAX

/* rt_sigprocmask copies the set before it looks at `how`. So with an invalid `how` it changes nothing, and
 * fails with EINVAL if the address is readable, and with EFAULT if not. The address is aligned, so that the
 * set lies within its page. If that makes it NULL, the call succeeds, which rightly counts as unreadable. */
static bool page_is_readable(uintptr_t address) {
    uintptr_t aligned = address - address % KERNEL_SIGSET_BYTES;
    return KERNEL_CALL(rt_sigprocmask, INVALID_HOW, aligned, 0, KERNEL_SIGSET_BYTES) == -EINVAL;
}

/* This spares the system call for an address in the page that was last found readable. That page may be
 * unmapped later, so `last_page` must not outlive the program's call. It starts as NO_PAGE. */
static bool address_is_readable(uintptr_t address, uintptr_t *last_page) {
    uintptr_t page = address / MIN_PAGE_BYTES;
    if (page != *last_page && !page_is_readable(address))
        return false;
    *last_page = page;
    return true;
}

static size_t bytes_left_in_page(uintptr_t address) {
    return MIN_PAGE_BYTES - address % MIN_PAGE_BYTES;
}

static bool range_is_readable(const void *start, size_t count, uintptr_t *last_page) {
    uintptr_t address = (uintptr_t)start;
    for (size_t checked = 0; checked < count; checked += bytes_left_in_page(address + checked))
        if (!address_is_readable(address + checked, last_page))
            return false;
    return true;
}

static bool measure_string(const char *string, size_t max_bytes, size_t *length, uintptr_t *last_page) {
    /* A page is tried only if the string reaches it, since the one after its end may be unmapped. */
    for (size_t checked = 0; checked < max_bytes;) {
        uintptr_t address = (uintptr_t)string + checked;
        if (!address_is_readable(address, last_page))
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

bool memory_is_readable(const void *start, size_t count) {
    uintptr_t last_page = NO_PAGE;
    return range_is_readable(start, count, &last_page);
}

bool memory_measure_string(const char *string, size_t max_bytes, size_t *length) {
    uintptr_t last_page = NO_PAGE;
    return measure_string(string, max_bytes, length, &last_page);
}

bool memory_count_strings(char *const strings[], size_t *count) {
    uintptr_t last_page_of_array = NO_PAGE;
    uintptr_t last_page_of_text = NO_PAGE;
    for (*count = 0; range_is_readable(strings + *count, sizeof *strings, &last_page_of_array); ++*count) {
        size_t length;
        if (!strings[*count])
            return true;
        if (!measure_string(strings[*count], SIZE_MAX, &length, &last_page_of_text))
            return false;
    }
    return false;
}
