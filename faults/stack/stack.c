/* Preloaded into a run that is made only to learn a call site. At a signal from chaoskit, it writes the
 * thread's stack to the file that $CHAOSKIT_STACK names, and ends the process: in Python as text, and
 * otherwise as return addresses. */
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_FRAMES 64

static const char *path;

/* Safe enough in a handler, since the thread is known to stand at a system call. */
static int write_python_stack(int fd) {
    int (*is_running)(void) = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    int (*take_lock)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
    int (*run)(const char *, void *) = dlsym(RTLD_DEFAULT, "PyRun_SimpleStringFlags");
    char code[100];
    if (!is_running || !take_lock || !run || !is_running())
        return -1;
    snprintf(code, sizeof code, "__import__('faulthandler').dump_traceback(%d, all_threads=False)", fd);
    take_lock();
    return run(code, NULL);
}

static void write_stack(int signal) {
    void *frames[MAX_FRAMES];
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    ssize_t bytes = write_python_stack(fd) ? backtrace(frames, MAX_FRAMES) * sizeof *frames : 0;
    _exit(write(fd, frames, bytes) == bytes ? 128 + signal : 1);
}

__attribute__((constructor)) static void install(void) {
    if (!(path = getenv("CHAOSKIT_STACK")))
        return;
    backtrace(&(void *){0}, 1); /* its first call loads a library, which a handler must not do */
    signal(SIGRTMAX - 3, write_stack);
}
