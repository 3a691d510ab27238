/* Starts the process tree with the interposer that its method needs, when chaoskit says "start". */
#pragma once
#include "process_tree.h"

struct launch {
    enum method method;
    char **command;
    const char *working_directory;
    bool own_group; /* The program gets a process group of its own. */
    int shared_fd;
    /* If this is not 0, no command is run. It is the process to visit, or a child that waits on `go_fd`. */
    pid_t existing_pid;
    int go_fd;
    int listener_fd; /* The calls of a program that is not traced come to the fence through this. */
    int guard_fd;    /* The guard waits on this for the listener of the program's filter. */
};

/* Opens chaoskit's own files, which the program's user may not be able to reach. */
void launch_prepare(const struct launch *launch);

/* Starts the guard, if the method needs one. The supervisor has another process id afterwards. */
bool launch_start_guard(struct launch *launch);

/* On failure, this tells chaoskit which step failed, and returns false. */
bool launch_start(struct launch *launch);

/* Once the leader has ended, this tells chaoskit if that was because the command could not be run. */
void launch_report_failure(void);
