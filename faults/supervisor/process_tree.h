/* The life of the program and of all that it starts. Orphans come to us, so none escapes. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

enum method {
    UNSEEN,  /* the family is only kept together */
    TRACED,  /* ptrace behind a seccomp filter */
    VISITED, /* ptrace alone, on a process that is not ours and that outlives us */
    PRELOADED,
    MOUNTED,
};

struct launch {
    enum method method;
    char **command;
    const char *home; /* the program's working directory */
    bool own_group;
    int shared_fd;
    pid_t existing; /* instead of a command: the process to visit, or a child that waits on `go_fd` */
    int go_fd;
};

/* On failure, tells the Python side which step failed, and returns false. */
bool family_start(const struct launch *launch);
pid_t family_leader(void);
/* Reports why the command could not be run, if that is why the leader ended. */
void family_leader_ended(void);
/* Kills our own children. Theirs become ours, so repeat it until none is left. */
void family_kill_children(void);
pid_t family_process_of(pid_t tid);
void family_stop_process(pid_t pid);
