/* The program and all that it starts, as a set of processes that can be stopped and killed. The supervisor
 * is a subreaper, so orphans become its children, and none escapes. launch.c starts the tree. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

/* The method is how the tree's calls are seen. It is numbered as in chaoskit/interpose/launch.py. */
enum method {
    METHOD_UNSEEN,    /* No call is seen. The supervisor only starts and kills the tree. */
    METHOD_TRACED,    /* ptrace stops a thread at the calls that a seccomp filter picks. */
    METHOD_VISITED,   /* ptrace stops at every call, in a process that is not ours and that outlives us. */
    METHOD_PRELOADED, /* The preload library is in each process. */
    METHOD_MOUNTED,   /* The preload library is in a FUSE daemon, on whose mount the program works. */
};

/* The leader is the tree's first process, whose exit status is the program's. It is 0 if there is none. */
void process_tree_set_leader(pid_t pid, bool has_own_group);
pid_t process_tree_leader(void);
void process_tree_leader_ended(void);

/* From this call on, no process of the tree may do anything more that counts. */
void process_tree_start_dying(void);
bool process_tree_is_dying(void);

/* Kills our own children. Theirs then become ours, so this is repeated until none is left. */
void process_tree_kill_children(void);

void process_tree_stop_process(pid_t pid);

/* Signals the leader's process group, and that of the thread, as far as they belong to the tree. */
void process_tree_signal(pid_t tid, int signal);
