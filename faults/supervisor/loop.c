/* Waits for events in a single thread, so nothing else in the supervisor needs a lock. */
#include "loop.h"

#include "../common/listener.h"
#include "../common/shared.h"
#include "clock.h"
#include "control.h"
#include "fatal.h"
#include "injection.h"
#include "integrity.h"
#include "operation.h"
#include "service.h"
#include "stores.h"
#include "trace_file.h"
#include "tracer.h"
#include "usage.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define STOPS_BETWEEN_POLLS 64 /* A busy program must not keep us from chaoskit's commands. */
#define MAX_SPINS 100
#define LIMIT_INTERVAL_MS 50
#define MAX_TRACE_MIB 2048
#define MAX_OUTPUT_MIB 128

enum source { SIGNALS, CONTROL, OUTPUT, LISTENER, SOURCE_COUNT };
enum children { CHILDREN_QUIET, CHILDREN_BUSY, CHILDREN_GONE };

/* Tells chaoskit the program's exit status, unless a fault or a command has killed it. */
static void leader_ended(int status) {
    process_tree_leader_ended();
    launch_report_failure();
    if (process_tree_is_dying()) {
        if (WIFSIGNALED(status))
            return;
    } else {
        stores_catch_up(NULL);
        if (process_tree_is_dying())
            return; /* A kill has fired on a store made before the exit, so the exit does not count. */
    }
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    stores_record_rest();
    integrity_check();
    trace_note(OP_EXIT, "", code);
    control_send("exited %d", code);
}

/* Returns as waitpid does, and never blocks. After one stop of a traced thread, the next is mostly only
 * microseconds away. Waking from a poll costs more than that, so then it is worth spinning. */
static pid_t next_child_event(int *status, bool spins) {
    pid_t tid = waitpid(-1, status, __WALL | WNOHANG);
    for (int spin = 0; spins && tid == 0 && spin < MAX_SPINS; spin++) {
        sched_yield();
        tid = waitpid(-1, status, __WALL | WNOHANG);
    }
    return tid;
}

static void note_crash(int status) {
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE)
        trace_note(OP_CRASH, "", signal);
}

static enum children handle_children(const struct run *run) {
    enum method method = run->launch.method;
    for (int handled = 0; handled < STOPS_BETWEEN_POLLS; handled++) {
        int status;
        pid_t tid = next_child_event(&status, method == METHOD_TRACED && handled > 0);
        if (tid < 0 && (run->has_started || process_tree_is_dying()))
            return CHILDREN_GONE;
        if (tid <= 0)
            return CHILDREN_QUIET;
        if (method == METHOD_TRACED || method == METHOD_VISITED)
            tracer_handle(tid, status);
        note_crash(status);
        if (tid == process_tree_leader() && !WIFSTOPPED(status))
            leader_ended(status);
    }
    return CHILDREN_BUSY;
}

/* Tells chaoskit, and returns true, if `bytes` is over the limit. */
static bool report_excess(const char *what, uint64_t bytes, uint64_t limit_mib) {
    if (bytes <= limit_mib << 20)
        return false;
    control_send("failed %s %" PRIu64, what, limit_mib);
    return true;
}

static uint64_t file_bytes(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_size : 0;
}

static bool is_over_a_limit(const struct run *run, uint64_t max_memory_bytes) {
    uint64_t output_bytes = trace_output_bytes();
    /* Without a group of its own, the program writes to the user's stdout and stderr, which have no limit. */
    if (run->launch.own_group)
        output_bytes += file_bytes(STDOUT_FILENO) + file_bytes(STDERR_FILENO);
    return usage_sample_peak_bytes() > max_memory_bytes ||
           report_excess("trace", trace_bytes(), MAX_TRACE_MIB) ||
           report_excess("output", output_bytes, MAX_OUTPUT_MIB);
}

/* SIGINT is taken only to be ignored. Ctrl-C is chaoskit's business, and it closes the control socket when it
 * has decided. SIGCHLD and WAKE_SIGNAL need do no more than end the poll. */
static int open_signals(void) {
    static const int WATCHED[] = {SIGCHLD, SIGTERM, SIGHUP, SIGINT, SIGPIPE, WAKE_SIGNAL};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof WATCHED / sizeof *WATCHED; i++)
        sigaddset(&signals, WATCHED[i]);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0)
        fatal(errno, "cannot watch for signals");
    return fd;
}

/* Takes one signal, and says whether it asks us to end. */
static bool read_ending_signal(int fd) {
    struct signalfd_siginfo signal;
    if (read(fd, &signal, sizeof signal) != sizeof signal)
        return false;
    return signal.ssi_signo == SIGTERM || signal.ssi_signo == SIGHUP;
}

/* Only the tracer can see what goes through an io_uring, so chaoskit must start this helper again. */
static int inspect_untraced_call(struct invocation *invocation) {
    if (invocation->call->shape != SUBMITS)
        return 0;
    control_send("failed listener %d", ENOSYS);
    injection_kill_all();
    return ENOSYS;
}

/* A source that has closed gets the descriptor -1, which poll passes over. */
static void handle_sources(struct run *run, struct pollfd sources[SOURCE_COUNT]) {
    if (sources[SIGNALS].revents && read_ending_signal(sources[SIGNALS].fd))
        commands_end_run(run);
    service_answer();
    if (sources[LISTENER].revents & POLLIN)
        listener_answer(sources[LISTENER].fd, inspect_untraced_call);
    else if (sources[LISTENER].revents)
        run->launch.listener_fd = -1;
    if (sources[CONTROL].revents && !commands_obey(run)) {
        sources[CONTROL].fd = -1;
        commands_end_run(run);
    }
    if (sources[OUTPUT].revents && !trace_collect_output())
        sources[OUTPUT].fd = -1;
}

static void report_awaited_output(struct run *run) {
    if (trace_output_bytes() <= run->awaited_output_bytes)
        return;
    run->awaited_output_bytes = UINT64_MAX;
    control_send("printed");
}

static int poll_timeout_ms(enum children children, int next_delay_ms) {
    if (children == CHILDREN_BUSY)
        return 0;
    return next_delay_ms >= 0 && next_delay_ms < LIMIT_INTERVAL_MS ? next_delay_ms : LIMIT_INTERVAL_MS;
}

void loop_run(struct run *run, int control_fd, int output_fd, uint64_t max_memory_bytes) {
    struct pollfd sources[SOURCE_COUNT] = {
        [SIGNALS] = {.fd = open_signals(), .events = POLLIN},
        [CONTROL] = {.fd = control_fd, .events = POLLIN},
        [OUTPUT] = {.fd = output_fd, .events = POLLIN},
        [LISTENER] = {.events = POLLIN},
    };
    int64_t limits_due_ms = now_ms() + LIMIT_INTERVAL_MS;
    while (!run->is_leaving) {
        enum children children = handle_children(run);
        if (children == CHILDREN_GONE)
            return;
        if (process_tree_is_dying())
            process_tree_kill_children();
        report_awaited_output(run);
        int next_delay_ms = operation_end_waits();
        if (!process_tree_is_dying() && now_ms() >= limits_due_ms) {
            limits_due_ms = now_ms() + LIMIT_INTERVAL_MS;
            if (is_over_a_limit(run, max_memory_bytes))
                commands_end_run(run);
        }
        sources[LISTENER].fd = run->launch.listener_fd;
        poll(sources, SOURCE_COUNT, poll_timeout_ms(children, next_delay_ms));
        handle_sources(run, sources);
    }
}
