/* What the family costs. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#define USAGE_INTERVAL_MS 50

/* True once in each interval. */
bool usage_is_due(void);
/* The most memory that its processes have had resident together, at any call of this. */
uint64_t usage_peak_bytes(void);
struct usage {
    uint64_t cpu_us, peak_bytes;
};
/* Once all have ended. */
struct usage usage_total(void);
