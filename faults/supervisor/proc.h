/* What /proc says about processes and threads. It is the supervisor's lowest layer, and changes nothing. */
#pragma once
#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* These return 0 if the thread or process is gone. */
pid_t proc_process_of(pid_t tid);
pid_t proc_parent_of(pid_t pid);
uint64_t proc_resident_bytes(pid_t pid);
mode_t proc_umask_of(pid_t tid);

/* Returns false if the thread is running. The number is -1 if it is blocked outside any call, or gone. */
bool proc_blocked_call(pid_t tid, long *number, uint64_t arguments[6]);

/* These return a list for proc_next_id(), which the caller closes with closedir(), or NULL. */
DIR *proc_list_threads(pid_t pid);
DIR *proc_list_processes(void);

/* Returns the next id of a list, or 0 at its end. */
pid_t proc_next_id(DIR *list);
