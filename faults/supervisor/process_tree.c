#include "process_tree.h"

#include "../common/shared.h"
#include "control.h"
#include "filter.h"
#include "tracer.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

static pid_t leader;
static bool leader_has_group;
static int failure_fd = -1, guard_channel = -1;
static char shared_path[64];

static const char *beside_us(const char *name) {
    static char path[PATH_MAX + 32];
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX);
    path[length < 0 ? 0 : length] = 0;
    char *slash = strrchr(path, '/');
    strcpy(slash ? slash + 1 : path, name);
    return path;
}

static void add_to_variable(const char *name, const char *separator, const char *value) {
    char *joined;
    const char *present = getenv(name);
    if (asprintf(&joined, "%s%s%s", present ? present : "", present && *present ? separator : "", value) >= 0)
        setenv(name, joined, true);
}

/* By descriptor, since LD_PRELOAD can't hold a path with a space. It comes last, so the user's own run first.
 */
static bool offer_library(void) {
    int fd = open(beside_us("libchaoskit-preload.so"), O_RDONLY | O_CLOEXEC);
    snprintf(shared->library, sizeof shared->library, "/proc/%d/fd/%d", getpid(), fd);
    add_to_variable("LD_PRELOAD", " ", shared->library);
    add_to_variable("ASAN_OPTIONS", ":", "verify_asan_link_order=0");
    setenv(SHARED_VARIABLE, shared_path, true);
    return fd >= 0;
}

/* It ends by itself once the last process under its filter has. */
static bool start_guard(const struct launch *launch) {
    int ends[2];
    pid_t guard;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) || (guard = fork()) < 0)
        return false;
    if (!guard) {
        char number[16];
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        snprintf(number, sizeof number, "%d", dup(ends[0]));
        execle(beside_us("chaoskit-guard"), "chaoskit-guard", shared_path, number, launch->home,
               launch->method == MOUNTED ? "fuse" : "preload", NULL, (char *[]){NULL});
        _exit(127);
    }
    close(ends[0]);
    guard_channel = ends[1];
    return true;
}

static _Noreturn void become_program(const struct launch *launch, int go_fd, int report_fd) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (launch->own_group)
        setpgid(0, 0);
    if (read(go_fd, &(char){0}, 1) != 1)
        _exit(127);
    const char *step = "seccomp";
    if (launch->method == TRACED ? filter_install(shared->with_reads)
                                 : guard_channel < 0 || filter_install_guard(guard_channel)) {
        step = "exec";
        if (!chdir(launch->home))
            execvp(launch->command[0], launch->command);
    }
    dprintf(report_fd, "%s %d", step, errno);
    _exit(127);
}

static bool fail(const char *step) {
    control_send("failed %s %d", step, errno);
    return false;
}

/* Returns the descriptor on which it waits to go, or -1. */
static int fork_leader(const struct launch *launch) {
    int go[2], report[2];
    snprintf(shared_path, sizeof shared_path, "/proc/%d/fd/%d", getpid(), launch->shared_fd);
    if ((launch->method >= PRELOADED && shared->recording && !start_guard(launch)) ||
        (launch->method == PRELOADED && !offer_library()) || pipe2(go, O_CLOEXEC) ||
        pipe2(report, O_CLOEXEC | O_NONBLOCK) || (leader = fork()) < 0)
        return -1;
    if (!leader) {
        close(go[1]);
        become_program(launch, go[0], report[1]);
    }
    failure_fd = report[0];
    close(report[1]);
    close(go[0]);
    if (guard_channel >= 0)
        close(guard_channel);
    return go[1];
}

static void for_each_thread(pid_t pid, bool (*act)(pid_t pid, pid_t tid), bool *all_done) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    for (struct dirent *entry; threads && (entry = readdir(threads));)
        if (atoi(entry->d_name) && !act(pid, atoi(entry->d_name)) && errno != ESRCH)
            *all_done = false;
    if (threads)
        closedir(threads);
}

static bool visit_thread(pid_t pid, pid_t tid) {
    (void)pid;
    return tracer_visit(tid);
}

bool family_start(const struct launch *launch) {
    bool ready = true;
    if (launch->method == VISITED) {
        for_each_thread(launch->existing, visit_thread, &ready);
        return ready || fail("ptrace");
    }
    leader = launch->existing;
    int go_fd = leader ? launch->go_fd : fork_leader(launch);
    if (go_fd < 0)
        return fail("fork");
    leader_has_group = launch->own_group;
    if ((ready = launch->method != TRACED || tracer_attach(leader) || fail("ptrace"))) {
        control_send("started %d", leader);
        ready = write(go_fd, "", 1) == 1;
    }
    if (ready && launch->existing && launch->method == TRACED)
        ready = filter_send(go_fd, shared->with_reads);
    close(go_fd);
    return ready;
}

pid_t family_leader(void) {
    return leader;
}

void family_leader_ended(void) {
    char failure[64] = "";
    leader_has_group = false; /* its number may be given out again */
    if (read(failure_fd, failure, sizeof failure - 1) > 0)
        control_send("failed %s", failure);
}

static pid_t status_field(pid_t tid, const char *format) {
    char line[256];
    pid_t value = 0;
    snprintf(line, sizeof line, "/proc/%d/status", tid);
    FILE *status = fopen(line, "re");
    while (status && fgets(line, sizeof line, status) && sscanf(line, format, &value) != 1) {
    }
    if (status)
        fclose(status);
    return value;
}

pid_t family_process_of(pid_t tid) {
    return status_field(tid, "Tgid: %d");
}

static bool stop_thread(pid_t pid, pid_t tid) {
    return !tgkill(pid, tid, SIGSTOP);
}

/* Each thread is told, since the one that the kernel would pick may be blocked on a mount. */
void family_stop_process(pid_t pid) {
    for_each_thread(pid, stop_thread, &(bool){true});
}

void family_kill_children(void) {
    if (leader_has_group)
        kill(-leader, SIGKILL);
    FILE *children = fopen("/proc/thread-self/children", "re");
    DIR *processes = children ? NULL : opendir("/proc"); /* the list needs CONFIG_PROC_CHILDREN */
    for (pid_t pid; children && fscanf(children, "%d", &pid) == 1;)
        kill(pid, SIGKILL);
    for (struct dirent *entry; processes && (entry = readdir(processes));)
        if (atoi(entry->d_name) > 0 && status_field(atoi(entry->d_name), "PPid: %d") == getpid())
            kill(atoi(entry->d_name), SIGKILL);
    if (children)
        fclose(children);
    if (processes)
        closedir(processes);
}
