/* Forks, and makes the guard of the parent. */
#include "guarding.h"

#include "fatal.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* chaoskit reaches the shared memory through the process that it has started, so that descriptor stays open.
 * Signals to the whole group are the supervisor's business. */
static _Noreturn void become_guard(const struct launch *launch, int program_fd, int socket_fd) {
    char shared_path[32], socket_text[16];
    char *no_environment[] = {NULL};
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    fcntl(launch->shared_fd, F_SETFD, 0);
    fcntl(socket_fd, F_SETFD, 0);
    snprintf(shared_path, sizeof shared_path, "/proc/self/fd/%d", launch->shared_fd);
    snprintf(socket_text, sizeof socket_text, "%d", socket_fd);
    const char *interposer = launch->method == METHOD_MOUNTED ? "fuse" : "preload";
    const char *words[] = {"chaoskit-guard",          shared_path, socket_text,
                           launch->working_directory, interposer,  NULL};
    fexecve(program_fd, (char **)words, no_environment);
    fatal(errno, "cannot run chaoskit-guard");
}

int guarding_start(const struct launch *launch, int guard_program_fd) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    pid_t guard = getpid(), supervisor = fork();
    if (supervisor < 0)
        return -1;
    if (supervisor > 0)
        become_guard(launch, guard_program_fd, ends[0]);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != guard)
        _exit(1);
    close(ends[0]);
    return ends[1];
}
