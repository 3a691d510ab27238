#include "usage.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define MAX_DEPTH 64

static uint64_t peak;

static uint64_t resident_bytes(pid_t pid) {
    char path[64];
    uint64_t pages = 0;
    snprintf(path, sizeof path, "/proc/%d/statm", pid);
    FILE *sizes = fopen(path, "re");
    if (!sizes)
        return 0;
    int found = fscanf(sizes, "%*u %" SCNu64, &pages);
    fclose(sizes);
    return (found == 1) * pages * sysconf(_SC_PAGESIZE);
}

static uint64_t bytes_below(pid_t pid, int depth) {
    char path[64];
    uint64_t total = 0;
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = depth < MAX_DEPTH ? opendir(path) : NULL;
    for (struct dirent *entry; threads && (entry = readdir(threads));) {
        snprintf(path, sizeof path, "/proc/%d/task/%d/children", pid, atoi(entry->d_name));
        FILE *children = fopen(path, "re");
        for (pid_t child; children && fscanf(children, "%d", &child) == 1;)
            total += resident_bytes(child) + bytes_below(child, depth + 1);
        if (children)
            fclose(children);
    }
    if (threads)
        closedir(threads);
    return total;
}

bool usage_is_due(void) {
    static uint64_t due_ms;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    uint64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000, was_due_ms = due_ms;
    if (now_ms >= due_ms)
        due_ms = now_ms + USAGE_INTERVAL_MS;
    return was_due_ms && now_ms >= was_due_ms;
}

uint64_t usage_peak_bytes(void) {
    uint64_t bytes = bytes_below(getpid(), 0);
    return peak = bytes > peak ? bytes : peak;
}

struct usage usage_total(void) {
    struct rusage ended;
    getrusage(RUSAGE_CHILDREN, &ended);
    uint64_t largest = ended.ru_maxrss * UINT64_C(1024);
    time_t seconds = ended.ru_utime.tv_sec + ended.ru_stime.tv_sec;
    return (struct usage){seconds * 1000000 + ended.ru_utime.tv_usec + ended.ru_stime.tv_usec,
                          peak > largest ? peak : largest};
}
