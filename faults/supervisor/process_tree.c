/* Sends signals to the processes of the tree, and knows whether it is being killed. */
#include "process_tree.h"

#include "../common/kernel.h"
#include "../common/shared.h"
#include "proc.h"

#include <stdio.h>
#include <unistd.h>

static pid_t leader;
static bool leader_has_group;
static bool is_dying; /* The clients have a copy of this in the shared memory. */

void process_tree_set_leader(pid_t pid, bool has_own_group) {
    assert(pid > 0 && leader == 0);
    leader = pid;
    leader_has_group = has_own_group;
}

pid_t process_tree_leader(void) {
    return leader;
}

void process_tree_leader_ended(void) {
    leader_has_group = false; /* The group's number may now be given to a stranger. */
}

void process_tree_start_dying(void) {
    is_dying = true;
    shared->dying = true;
}

bool process_tree_is_dying(void) {
    return is_dying;
}

/* Returns false if the kernel has no list of children, which needs CONFIG_PROC_CHILDREN. */
static bool kill_listed_children(void) {
    FILE *children = fopen("/proc/thread-self/children", "re");
    if (!children)
        return false;
    for (pid_t pid; fscanf(children, "%d", &pid) == 1;)
        kill(pid, SIGKILL);
    fclose(children);
    return true;
}

static void kill_children_by_search(void) {
    DIR *processes = proc_list_processes();
    if (!processes)
        return;
    for (pid_t pid = proc_next_id(processes); pid; pid = proc_next_id(processes))
        if (proc_parent_of(pid) == getpid())
            kill(pid, SIGKILL);
    closedir(processes);
}

void process_tree_kill_children(void) {
    assert(is_dying);
    if (leader_has_group)
        kill(-leader, SIGKILL);
    if (!kill_listed_children())
        kill_children_by_search();
}

/* Each thread is sent the signal, since the one that the kernel would pick may be blocked on a mount. */
void process_tree_stop_process(pid_t pid) {
    DIR *threads = proc_list_threads(pid);
    if (!threads)
        return;
    for (pid_t tid = proc_next_id(threads); tid; tid = proc_next_id(threads))
        KERNEL_CALL(tgkill, pid, tid, SIGSTOP);
    closedir(threads);
}

static bool is_in_tree(pid_t pid) {
    while (pid > 1 && pid != getpid())
        pid = proc_parent_of(pid);
    return pid == getpid();
}

/* The group may be shared with strangers, such as the user's shell, so its members are gone through. */
static void signal_members(pid_t group, int signal) {
    DIR *processes = proc_list_processes();
    if (!processes)
        return;
    for (pid_t pid = proc_next_id(processes); pid; pid = proc_next_id(processes))
        if (pid != getpid() && getpgid(pid) == group && is_in_tree(pid))
            kill(pid, signal);
    closedir(processes);
}

void process_tree_signal(pid_t tid, int signal) {
    pid_t group = tid > 0 ? getpgid(tid) : -1;
    if (leader_has_group)
        kill(-leader, signal);
    if (group > 0 && !(leader_has_group && group == leader))
        signal_members(group, signal);
}
