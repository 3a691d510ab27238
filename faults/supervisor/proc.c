/* Reads the files of /proc. Any process may end at any moment, so a missing file is no error. */
#include "proc.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pid_t read_status_field(pid_t tid, const char *label) {
    char path[64], line[256];
    snprintf(path, sizeof path, "/proc/%d/status", tid);
    FILE *status = fopen(path, "re");
    if (!status)
        return 0;
    pid_t value = 0;
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, label, strlen(label)) == 0) {
            value = atoi(line + strlen(label));
            break;
        }
    }
    fclose(status);
    return value;
}

pid_t proc_process_of(pid_t tid) {
    return read_status_field(tid, "Tgid:");
}

pid_t proc_parent_of(pid_t pid) {
    return read_status_field(pid, "PPid:");
}

uint64_t proc_resident_bytes(pid_t pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/statm", pid);
    FILE *sizes = fopen(path, "re");
    if (!sizes)
        return 0;
    uint64_t pages;
    if (fscanf(sizes, "%*u %" SCNu64, &pages) != 1)
        pages = 0;
    fclose(sizes);
    return pages * sysconf(_SC_PAGESIZE);
}

DIR *proc_list_threads(pid_t pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    return opendir(path);
}

DIR *proc_list_processes(void) {
    return opendir("/proc");
}

pid_t proc_next_id(DIR *list) {
    for (struct dirent *entry = readdir(list); entry; entry = readdir(list)) {
        pid_t id = atoi(entry->d_name);
        if (id > 0)
            return id;
    }
    return 0;
}
