/* Forks the program's first process, and the guard if one is needed.
 *
 * The child waits on a pipe until the supervisor is ready to follow it. If it then cannot run the command, it
 * writes the failed step and its errno to a second pipe. */
#include "launch.h"

#include "../common/shared.h"
#include "control.h"
#include "filter.h"
#include "proc.h"
#include "tasks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define CANNOT_RUN_STATUS 127 /* A shell ends with this too. */

static int failure_fd = -1;

/* Returns the path of a file that is installed beside this program. It is valid until the next call. */
static const char *installed_file(const char *name) {
    static char path[PATH_MAX + NAME_MAX + 1];
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX);
    path[length < 0 ? 0 : length] = '\0';
    char *slash = strrchr(path, '/');
    assert(strlen(name) <= NAME_MAX);
    strcpy(slash ? slash + 1 : path, name);
    return path;
}

static bool append_to_variable(const char *name, const char *separator, const char *value) {
    const char *present = getenv(name);
    if (!present || *present == '\0')
        return setenv(name, value, true) == 0;
    char *joined;
    if (asprintf(&joined, "%s%s%s", present, separator, value) < 0)
        return false;
    bool is_set = setenv(name, joined, true) == 0;
    free(joined);
    return is_set;
}

/* The library is named by a descriptor of ours, since LD_PRELOAD cannot hold a path with a space. It comes
 * last in the list, so that the user's own libraries see a call first. */
static bool set_up_preloading(const char *shared_path) {
    int fd = open(installed_file("libchaoskit-preload.so"), O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    snprintf(settings.library, sizeof settings.library, "/proc/%d/fd/%d", getpid(), fd);
    memcpy(shared->settings.library, settings.library, sizeof settings.library);
    return append_to_variable("LD_PRELOAD", " ", settings.library) &&
           append_to_variable("ASAN_OPTIONS", ":", "verify_asan_link_order=0") &&
           setenv(SHARED_VARIABLE, shared_path, true) == 0;
}

static _Noreturn void become_guard(const struct launch *launch, const char *shared_path, int socket_fd) {
    char socket_text[16];
    char *no_environment[] = {NULL};
    const char *interposer = launch->method == METHOD_MOUNTED ? "fuse" : "preload";
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    snprintf(socket_text, sizeof socket_text, "%d", dup(socket_fd)); /* The copy stays open on exec. */
    execle(installed_file("chaoskit-guard"), "chaoskit-guard", shared_path, socket_text,
           launch->working_directory, interposer, NULL, no_environment);
    _exit(CANNOT_RUN_STATUS);
}

/* Returns the socket on which the guard waits for its seccomp listener, or -1. The guard ends by itself once
 * the last process under its filter has. */
static int start_guard(const struct launch *launch, const char *shared_path) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    pid_t pid = fork();
    if (pid < 0)
        return -1;
    if (pid == 0)
        become_guard(launch, shared_path, ends[0]);
    close(ends[0]);
    return ends[1];
}

static bool install_filter(const struct launch *launch, int guard_fd) {
    if (launch->method == METHOD_TRACED)
        return filter_install(settings.with_reads);
    return guard_fd < 0 || filter_install_guard(guard_fd);
}

static _Noreturn void give_up(int report_fd, const char *step) {
    dprintf(report_fd, "%s %d", step, errno);
    _exit(CANNOT_RUN_STATUS);
}

static _Noreturn void become_program(const struct launch *launch, int go_fd, int report_fd, int guard_fd) {
    sigset_t no_signals;
    sigemptyset(&no_signals);
    sigprocmask(SIG_SETMASK, &no_signals, NULL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (launch->own_group)
        setpgid(0, 0);
    char go;
    if (read(go_fd, &go, 1) != 1)
        _exit(CANNOT_RUN_STATUS);
    if (!install_filter(launch, guard_fd))
        give_up(report_fd, "seccomp");
    if (chdir(launch->working_directory) == 0)
        execvp(launch->command[0], launch->command);
    give_up(report_fd, "exec");
}

/* Returns the child's id, or -1. The child goes on when a byte is written to `go_fd`. */
static pid_t fork_program(const struct launch *launch, int *go_fd) {
    char shared_path[64];
    snprintf(shared_path, sizeof shared_path, "/proc/%d/fd/%d", getpid(), launch->shared_fd);
    if (launch->method == METHOD_PRELOADED && !set_up_preloading(shared_path))
        return -1;
    int guard_fd = -1;
    bool may_miss_calls = launch->method == METHOD_PRELOADED || launch->method == METHOD_MOUNTED;
    if (may_miss_calls && settings.recording) {
        guard_fd = start_guard(launch, shared_path);
        if (guard_fd < 0)
            return -1;
    }

    int go[2], report[2];
    if (pipe2(go, O_CLOEXEC) != 0 || pipe2(report, O_CLOEXEC | O_NONBLOCK) != 0)
        return -1;
    pid_t pid = fork();
    if (pid < 0)
        return -1;
    if (pid == 0) {
        close(go[1]);
        become_program(launch, go[0], report[1], guard_fd);
    }
    close(go[0]);
    close(report[1]);
    if (guard_fd >= 0)
        close(guard_fd);
    failure_fd = report[0];
    *go_fd = go[1];
    return pid;
}

/* Tells chaoskit that a step has failed with the present errno, and returns false. */
static bool fail(const char *step) {
    control_send("failed %s %d", step, errno);
    return false;
}

static bool visit_threads(pid_t pid) {
    DIR *threads = proc_list_threads(pid);
    if (!threads) /* A process that is gone needs no visit. */
        return errno == ENOENT || fail("ptrace");
    int error = 0;
    for (pid_t tid = proc_next_id(threads); tid; tid = proc_next_id(threads))
        if (!tasks_visit(tid) && errno != ESRCH)
            error = errno;
    closedir(threads);
    errno = error;
    return error == 0 || fail("ptrace");
}

static bool let_leader_go(const struct launch *launch, pid_t leader, int go_fd) {
    bool is_traced = launch->method == METHOD_TRACED;
    if (is_traced && !tasks_attach(leader))
        return fail("ptrace");
    control_send("started %d", leader);
    if (write(go_fd, "", 1) != 1)
        return false;
    /* A child that chaoskit has forked runs none of our code, so it is sent the filter to install. */
    if (is_traced && launch->existing_pid)
        return filter_send(go_fd, settings.with_reads);
    return true;
}

bool launch_start(const struct launch *launch) {
    if (launch->method == METHOD_VISITED)
        return visit_threads(launch->existing_pid);
    int go_fd = launch->go_fd;
    pid_t leader = launch->existing_pid ? launch->existing_pid : fork_program(launch, &go_fd);
    if (leader < 0 || go_fd < 0)
        return fail("fork");
    process_tree_set_leader(leader, launch->own_group);
    bool has_started = let_leader_go(launch, leader, go_fd);
    close(go_fd);
    return has_started;
}

void launch_report_failure(void) {
    char failure[64] = "";
    if (failure_fd >= 0 && read(failure_fd, failure, sizeof failure - 1) > 0)
        control_send("failed %s", failure);
}
