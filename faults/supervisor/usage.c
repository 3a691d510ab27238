/* Samples the memory of the process tree in /proc, and takes the rest from the kernel's own accounts. */
#include "usage.h"

#include "../common/op.h"
#include "proc.h"

#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

/* Each generation keeps two files open while its descendants are measured. */
#define MAX_GENERATIONS 64

static uint64_t sampled_peak_bytes;

static uint64_t bytes_of_descendants(pid_t pid, int generation);

/* The kernel lists a child under the thread that forked it. */
static uint64_t bytes_below_thread(pid_t pid, pid_t tid, int generation) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", pid, tid);
    FILE *children = fopen(path, "re");
    if (!children)
        return 0;
    uint64_t total = 0;
    for (pid_t child; fscanf(children, "%d", &child) == 1;)
        total += proc_resident_bytes(child) + bytes_of_descendants(child, generation + 1);
    fclose(children);
    return total;
}

static uint64_t bytes_of_descendants(pid_t pid, int generation) {
    DIR *threads = generation < MAX_GENERATIONS ? proc_list_threads(pid) : NULL;
    if (!threads)
        return 0;
    uint64_t total = 0;
    for (pid_t tid = proc_next_id(threads); tid; tid = proc_next_id(threads))
        total += bytes_below_thread(pid, tid, generation);
    closedir(threads);
    return total;
}

uint64_t usage_sample_peak_bytes(void) {
    sampled_peak_bytes = larger(sampled_peak_bytes, bytes_of_descendants(getpid(), 0));
    return sampled_peak_bytes;
}

static uint64_t microseconds(struct timeval time) {
    return time.tv_sec * UINT64_C(1000000) + time.tv_usec;
}

struct usage usage_total(void) {
    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    /* A short run may have had no sample, but the kernel knows the peak of its largest process. */
    uint64_t largest_process_bytes = children.ru_maxrss * UINT64_C(1024);
    return (struct usage){.cpu_us = microseconds(children.ru_utime) + microseconds(children.ru_stime),
                          .peak_bytes = larger(sampled_peak_bytes, largest_process_bytes)};
}
