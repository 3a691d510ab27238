/* Reads the files of /proc. Any process may end at any moment, so a missing file is no error. */
#include "proc.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pid_t read_status_field(pid_t tid, const char *label, int base) {
    char path[64], line[256];
    snprintf(path, sizeof path, "/proc/%d/status", tid);
    FILE *status = fopen(path, "re");
    if (!status)
        return 0;
    pid_t value = 0;
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, label, strlen(label)) == 0) {
            value = strtol(line + strlen(label), NULL, base);
            break;
        }
    }
    fclose(status);
    return value;
}

pid_t proc_process_of(pid_t tid) {
    return read_status_field(tid, "Tgid:", 10);
}

pid_t proc_parent_of(pid_t pid) {
    return read_status_field(pid, "PPid:", 10);
}

mode_t proc_umask_of(pid_t tid) {
    return read_status_field(tid, "Umask:", 8);
}

bool proc_blocked_call(pid_t tid, long *number, uint64_t arguments[6]) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/syscall", tid);
    *number = -1;
    FILE *call = fopen(path, "re");
    if (!call)
        return true;
    bool is_blocked = fscanf(call, "%ld", number) == 1;
    for (int i = 0; i < 6; i++)
        if (!is_blocked || fscanf(call, "%" SCNx64, &arguments[i]) != 1)
            arguments[i] = 0;
    fclose(call);
    return is_blocked;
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
