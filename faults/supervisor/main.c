/* chaoskit-supervisor OPTION... -- DIRECTORY COMMAND...
 *
 * Runs one process family, and ends with it. It is driven over a socket, and kills the family when that
 * closes, so nothing outlives chaoskit.
 *
 *   -c FD  the control socket      -t FD  the trace          -o FD  the other end of the program's stdout
 *   -m N   see `enum method`       -s FD  the shared memory  -w DIR the working directory, if not DIRECTORY
 *   -r     sees reads too          -g     a process group    -p PID -f FD  see `existing` in struct launch
 *   -M N   kills the family above this many bytes of memory
 */
#include "../common/mappings.h"
#include "../common/outside.h"
#include "../common/shared.h"
#include "../common/trace.h"
#include "control.h"
#include "injection.h"
#include "process_tree.h"
#include "service.h"
#include "tracer.h"
#include "usage.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define STOPS_BETWEEN_POLLS 64
#define MAX_TRACE_MIB 2048
#define MAX_OUTPUT_MIB 128
#define SPIN_LOOKS 100

static struct launch launch = {.shared_fd = -1};
static bool started, leaving;
static uint64_t max_memory_bytes;
static uint64_t awaited_output_bytes = UINT64_MAX; /* "printed" is sent once there is more than this */

static void end_family(void) {
    if (!(leaving = launch.method == VISITED)) /* our exit detaches from it */
        injection_kill_all();
}

static bool obey(const char *command) {
    unsigned slot;
    int used = 0;
    shared->names_changed++; /* chaoskit may have tampered with the directory */
    if (sscanf(command, "arm %u %n", &slot, &used) == 1)
        return rules_arm(&shared->rules, slot, command + used) && ++shared->names_changed;
    if (sscanf(command, "await %" SCNu64, &awaited_output_bytes) == 1)
        return true;
    if (sscanf(command, "disarm %u", &slot) == 1) {
        rules_disarm(&shared->rules, slot);
    } else if (sscanf(command, "count %u", &slot) == 1) {
        control_send("count %u %" PRIu64, slot, shared->rules.slots[slot % MAX_RULES].firings);
    } else if (!strcmp(command, "release")) {
        tracer_release();
        service_release();
    } else if (!strcmp(command, "kill")) {
        end_family();
    } else if (!strcmp(command, "start") && !started) {
        return started = true, family_start(&launch);
    } else {
        return !strcmp(command, "flush");
    }
    return true;
}

static void leader_ended(int status) {
    family_leader_ended();
    bool was_dying = shared->dying;
    if (!was_dying)
        injection_notice_stores(NULL);
    if (was_dying ? WIFSIGNALED(status) : shared->dying)
        return;
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    mappings_scan(NULL, NULL);
    trace_note(OP_EXIT, "", code);
    control_send("exited %d", code);
}

enum backlog { IDLE, BUSY, FAMILY_GONE };

static enum backlog handle_children(void) {
    for (int i = 0; i < STOPS_BETWEEN_POLLS; i++) {
        int status;
        pid_t tid = waitpid(-1, &status, __WALL | WNOHANG);
        /* The next stop is mostly microseconds away, and waking from a poll costs more than that. */
        for (int looks = 0; !tid && i && launch.method == TRACED && looks < SPIN_LOOKS; looks++) {
            sched_yield();
            tid = waitpid(-1, &status, __WALL | WNOHANG);
        }
        if (tid <= 0)
            return tid < 0 && (started || shared->dying) ? FAMILY_GONE : IDLE;
        if (launch.method == TRACED || launch.method == VISITED)
            tracer_handle(tid, status);
        if (tid == family_leader() && !WIFSTOPPED(status))
            leader_ended(status);
    }
    return BUSY;
}

/* Ctrl-C is chaoskit's business: it closes the control socket when it has decided. */
static int watch_signals(void) {
    static const int WATCHED[] = {SIGCHLD, SIGTERM, SIGHUP, SIGINT, SIGPIPE, DOORBELL};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof WATCHED / sizeof *WATCHED; i++)
        sigaddset(&signals, WATCHED[i]);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

static bool exceeds(const char *what, uint64_t bytes, uint64_t limit_mib) {
    if (bytes > limit_mib << 20)
        control_send("failed %s %" PRIu64, what, limit_mib);
    return bytes > limit_mib << 20;
}

static bool is_over_a_limit(void) {
    struct stat out = {0}, errors = {0};
    if (!usage_is_due())
        return false;
    if (launch.own_group) { /* otherwise they are the user's own */
        fstat(STDOUT_FILENO, &out);
        fstat(STDERR_FILENO, &errors);
    }
    return usage_peak_bytes() > max_memory_bytes || exceeds("trace", trace_bytes(), MAX_TRACE_MIB) ||
           exceeds("output", trace_output_bytes() + out.st_size + errors.st_size, MAX_OUTPUT_MIB);
}

static void serve(int control_fd, int output_fd) {
    struct pollfd sources[] = {{watch_signals(), POLLIN, 0}, {control_fd, POLLIN, 0}, {output_fd, POLLIN, 0}};
    for (enum backlog backlog; !leaving && (backlog = handle_children()) != FAMILY_GONE;) {
        struct signalfd_siginfo signal;
        if (shared->dying)
            family_kill_children();
        if (trace_output_bytes() > awaited_output_bytes) {
            awaited_output_bytes = UINT64_MAX;
            control_send("printed");
        }
        int delay_ms = tracer_end_delays();
        if (!shared->dying && is_over_a_limit())
            end_family();
        poll(sources, 3, backlog == BUSY ? 0 : smaller(delay_ms, USAGE_INTERVAL_MS));
        if (sources[0].revents && read(sources[0].fd, &signal, sizeof signal) > 0 &&
            (signal.ssi_signo == SIGTERM || signal.ssi_signo == SIGHUP))
            end_family();
        service_answer();
        if (sources[1].revents && !control_receive(obey)) {
            sources[1].fd = -1;
            end_family();
        }
        if (sources[2].revents && !trace_collect_output())
            sources[2].fd = -1;
    }
}

static int take_descriptor(const char *number) {
    int fd = atoi(number);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

int main(int count, char **words) {
    const char *given[128] = {
        ['c'] = "-1", ['t'] = "-1", ['o'] = "-1", ['s'] = "-1", ['f'] = "-1", ['m'] = "0", ['p'] = "0"};
    for (int option; (option = getopt(count, words, "+c:t:o:m:s:w:rgp:f:M:")) != -1;)
        given[option] = optarg ? optarg : "";
    int control_fd = take_descriptor(given['c']), output_fd = take_descriptor(given['o']);
    if (control_fd < 0 || optind == count)
        errx(2, "this program is started by chaoskit");
    launch = (struct launch){.method = atoi(given['m']),
                             .command = words + optind + 1,
                             .home = given['w'] ? given['w'] : words[optind],
                             .own_group = given['g'],
                             .shared_fd = take_descriptor(given['s']),
                             .existing = atoi(given['p']),
                             .go_fd = take_descriptor(given['f'])};
    max_memory_bytes = given['M'] ? strtoull(given['M'], NULL, 10) : UINT64_MAX;
    if (getenv("CHAOSKIT_LD_PRELOAD")) /* it is for the program, and has been kept out of us */
        setenv("LD_PRELOAD", getenv("CHAOSKIT_LD_PRELOAD"), true);
    unsetenv("CHAOSKIT_LD_PRELOAD");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    shared_create(launch.shared_fd);
    shared->with_reads = given['r'];
    if (!realpath(words[optind], shared->root))
        err(1, "%s", words[optind]);
    locate_init(shared->root);
    control_open(control_fd);
    trace_open(take_descriptor(given['t']), output_fd);
    outside_all_synced(); /* what was there before the run counts as durable */
    serve(control_fd, output_fd);
    service_close();
    mappings_scan(NULL, NULL);
    struct usage usage = usage_total();
    control_send("ended %" PRIu64 " %" PRIu64, usage.cpu_us, usage.peak_bytes);
    return 0;
}
