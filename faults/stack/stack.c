/* libchaoskit-stack.so serves the pipeline's stage "explain", through chaoskit/interpose/sites.py.
 *
 * It is preloaded into a run that is made only to learn where a call comes from. When chaoskit signals the
 * paused thread, it writes that thread's stack to the file that $CHAOSKIT_STACK names, and ends the process.
 * A Python stack is written as text, and any other as return addresses. */
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_FRAMES 64
#define STACK_SIGNAL (SIGRTMAX - 3)

static const char *stack_path;

/* Returns false if this is no Python program. Running Python in a signal handler is safe enough here, since
 * the thread is known to stand at a system call. */
static bool write_python_stack(int fd) {
    int (*is_initialized)(void) = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    int (*take_interpreter_lock)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
    int (*run_code)(const char *, void *) = dlsym(RTLD_DEFAULT, "PyRun_SimpleStringFlags");
    if (!is_initialized || !take_interpreter_lock || !run_code || !is_initialized())
        return false;
    char code[100];
    snprintf(code, sizeof code, "__import__('faulthandler').dump_traceback(%d, all_threads=False)", fd);
    take_interpreter_lock();
    return run_code(code, NULL) == 0;
}

/* The stack includes this handler. Its reader leaves out the frames that lie in chaoskit's libraries. */
static void write_stack_and_exit(int signal) {
    int fd = open(stack_path, O_WRONLY | O_CREAT, 0600);
    if (fd < 0)
        _exit(1);
    if (!write_python_stack(fd)) {
        void *frames[MAX_FRAMES];
        ssize_t size = backtrace(frames, MAX_FRAMES) * sizeof *frames;
        if (write(fd, frames, size) != size)
            _exit(1);
    }
    _exit(128 + signal);
}

__attribute__((constructor)) static void install_handler(void) {
    stack_path = getenv("CHAOSKIT_STACK");
    if (!stack_path)
        return;
    /* The first call of backtrace() loads a library, which a signal handler must not do. */
    void *frame;
    backtrace(&frame, 1);
    signal(STACK_SIGNAL, write_stack_and_exit);
}
