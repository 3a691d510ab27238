/* What the process tree costs in memory and processor time. The main loop holds it to its limit, and reports
 * the totals at the end. */
#pragma once
#include <stdint.h>

struct usage {
    uint64_t cpu_us, peak_bytes;
};

/* Measures how much memory the tree's processes have resident together, and returns the most so far. */
uint64_t usage_sample_peak_bytes(void);

/* This is complete only once all processes have ended. */
struct usage usage_total(void);
