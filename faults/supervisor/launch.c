/* Forks the program's first process.
 *
 * The child waits on a socket until the supervisor is ready to follow it. If it then cannot run the command,
 * it writes the failed step and its errno to a pipe. */
#include "launch.h"

#include "../common/listener.h"
#include "../common/shared.h"
#include "control.h"
#include "filter.h"
#include "guarding.h"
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

static int failure_fd = -1, library_fd = -1, guard_program_fd = -1;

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

static bool may_miss_calls(const struct launch *launch) {
    return launch->method == METHOD_PRELOADED || launch->method == METHOD_MOUNTED;
}

static bool is_only_fenced(const struct launch *launch) {
    return launch->method == METHOD_UNSEEN && settings.is_fenced;
}

void launch_prepare(const struct launch *launch) {
    if (!may_miss_calls(launch))
        return;
    library_fd = open(installed_file("libchaoskit-preload.so"), O_RDONLY | O_CLOEXEC);
    guard_program_fd = open(installed_file("chaoskit-guard"), O_RDONLY | O_CLOEXEC);
}

bool launch_start_guard(struct launch *launch) {
    if (!may_miss_calls(launch) || !(settings.recording || settings.is_fenced))
        return true;
    launch->guard_fd = guarding_start(launch, guard_program_fd);
    return launch->guard_fd >= 0;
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
    errno = ENOENT;
    if (library_fd < 0)
        return false;
    snprintf(settings.library, sizeof settings.library, "/proc/%d/fd/%d", getpid(), library_fd);
    memcpy(shared->settings.library, settings.library, sizeof settings.library);
    return append_to_variable("LD_PRELOAD", " ", settings.library) &&
           append_to_variable("ASAN_OPTIONS", ":", "verify_asan_link_order=0") &&
           setenv(SHARED_VARIABLE, shared_path, true) == 0;
}

static _Noreturn void give_up(int report_fd, const char *step) {
    dprintf(report_fd, "%s %d", step, errno);
    _exit(CANNOT_RUN_STATUS);
}

static _Noreturn void become_program(const struct launch *launch, int go_fd, int report_fd) {
    sigset_t no_signals;
    sigemptyset(&no_signals);
    sigprocmask(SIG_SETMASK, &no_signals, NULL);
    /* A shell starts a background job with SIGINT ignored. The program would then pass any interrupt. */
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (launch->own_group)
        setpgid(0, 0);
    char go;
    if (read(go_fd, &go, 1) != 1)
        _exit(CANNOT_RUN_STATUS);
    if (launch->method == METHOD_TRACED && !filter_install())
        give_up(report_fd, "seccomp");
    if (launch->guard_fd >= 0 && !filter_install_notifying(launch->guard_fd, GUARD))
        give_up(report_fd, "seccomp");
    if (is_only_fenced(launch) && !filter_install_notifying(go_fd, FENCE))
        give_up(report_fd, "listener");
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
    int go[2], report[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, go) != 0 ||
        pipe2(report, O_CLOEXEC | O_NONBLOCK) != 0)
        return -1;
    pid_t pid = fork();
    if (pid < 0)
        return -1;
    if (pid == 0) {
        close(go[1]);
        become_program(launch, go[0], report[1]);
    }
    close(go[0]);
    close(report[1]);
    if (launch->guard_fd >= 0)
        close(launch->guard_fd);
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

/* A child that chaoskit has forked runs none of our code. At the first byte it takes our view, and answers.
 * It is then sent a byte that says whether its filter notifies, and the filter to install. */
static bool let_forked_child_go(const struct launch *launch, pid_t leader, int go_fd) {
    char answer;
    if (write(go_fd, "", 1) != 1 || read(go_fd, &answer, 1) != 1)
        return fail("fork");
    if (launch->method == METHOD_TRACED && !tasks_attach(leader))
        return fail("ptrace");
    control_send("started %d", leader);
    char notifies = is_only_fenced(launch);
    bool has_filter = notifies || launch->method == METHOD_TRACED;
    return write(go_fd, &notifies, 1) == 1 &&
           (!has_filter || filter_send(go_fd, notifies ? FENCE : TRACER)) && shutdown(go_fd, SHUT_WR) == 0;
}

static bool let_own_child_go(const struct launch *launch, pid_t leader, int go_fd) {
    if (launch->method == METHOD_TRACED && !tasks_attach(leader))
        return fail("ptrace");
    control_send("started %d", leader);
    return write(go_fd, "", 1) == 1;
}

bool launch_start(struct launch *launch) {
    if (launch->method == METHOD_VISITED)
        return visit_threads(launch->existing_pid);
    int go_fd = launch->go_fd;
    pid_t leader = launch->existing_pid ? launch->existing_pid : fork_program(launch, &go_fd);
    if (leader < 0 || go_fd < 0)
        return fail("fork");
    process_tree_set_leader(leader, launch->own_group);
    bool has_started = (launch->existing_pid ? let_forked_child_go : let_own_child_go)(launch, leader, go_fd);
    if (has_started && is_only_fenced(launch)) {
        launch->listener_fd = listener_receive(go_fd);
        if (launch->listener_fd < 0)
            has_started = fail("listener");
    }
    close(go_fd);
    return has_started;
}

void launch_report_failure(void) {
    char failure[64] = "";
    if (failure_fd >= 0 && read(failure_fd, failure, sizeof failure - 1) > 0)
        control_send("failed %s", failure);
}
