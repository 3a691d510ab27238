/* The supervisor's time, for the ends of delays and for the intervals between looks at the limits. */
#pragma once
#include <stdint.h>
#include <time.h>

static inline int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
