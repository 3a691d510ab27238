/* chaoskit-supervisor OPTION... -- DIRECTORY COMMAND...
 *
 * Runs one process tree, records what it does in DIRECTORY, injects the faults, and ends when the tree has.
 * It serves the pipeline's stages "record" and "execute". A recovery also runs under it, so that none of its
 * processes can escape. chaoskit drives the supervisor over a socket. When that socket closes,
 * the supervisor kills the tree, so nothing outlives chaoskit.
 *
 *   -c FD     the control socket
 *   -t FD     the trace file; without it the rules apply, and nothing is recorded
 *   -o FD     the reading end of the program's stdout
 *   -s FD     the file for the shared memory
 *   -m N      how the calls are seen; see `enum method` in process_tree.h
 *   -w DIR    the working directory, if that is not DIRECTORY
 *   -r KINDS  this set of the kinds that only look counts as operations
 *   -d N      how much is recorded; see `enum detail` in common/shared.h
 *   -W N      what else is noted in the trace; see `enum watch` in watch.h
 *   -g        the program gets a process group of its own
 *   -p PID    follow this existing process, and run no command
 *   -f FD     a socket on which that process waits until the supervisor is ready
 *   -M BYTES  kill the tree if it has more memory resident than this
 *   -H        hold syncs back; see holding.h
 *   -S DIR    the scratch directory; with it, changes outside are stopped; see admission.h
 *   -P DIR    a directory of the user's, in which no file is temporary
 *   -I GLOB   a pattern of paths that are no fault points
 *   -B DIR    mount this at the path of the -T that follows; with -b, only if both are still there
 *   -V TEXT   a further volume; see view.h, also for the next
 *   -U IDS    the user to run as
 */
#include "../common/outside.h"
#include "../common/shared.h"
#include "admission.h"
#include "control.h"
#include "fatal.h"
#include "holding.h"
#include "integrity.h"
#include "loop.h"
#include "service.h"
#include "stores.h"
#include "trace_file.h"
#include "usage.h"
#include "view.h"
#include "watch.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

struct options {
    int control_fd, trace_fd, output_fd;
    uint64_t max_memory_bytes;
    const char *directory, *scratch;
    const char *bind_source;
    bool is_bind_optional;
    struct launch launch;
};

static _Noreturn void refuse_arguments(void) {
    errx(2, "this program is started by chaoskit");
}

/* The descriptor is ours, so the program must not inherit it. */
static int take_descriptor(const char *number) {
    int fd = atoi(number);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

static void set_option_of_view(struct options *options, int letter, const char *value) {
    switch (letter) {
    case 'S':
        options->scratch = value;
        break;
    case 'P':
        admission_protect(value);
        break;
    case 'I':
        if (!view_add_ignored(value))
            refuse_arguments();
        break;
    case 'b':
    case 'B':
        options->bind_source = value;
        options->is_bind_optional = letter == 'b';
        break;
    case 'T':
        view_add_bind(options->bind_source, value, options->is_bind_optional);
        break;
    case 'V':
        if (!view_add_volume(value))
            refuse_arguments();
        break;
    case 'U':
        view_set_user(value);
        break;
    default:
        refuse_arguments();
    }
}

static void set_option(struct options *options, int letter, const char *value) {
    switch (letter) {
    case 'c':
        options->control_fd = take_descriptor(value);
        break;
    case 't':
        options->trace_fd = take_descriptor(value);
        break;
    case 'o':
        options->output_fd = take_descriptor(value);
        break;
    case 's':
        options->launch.shared_fd = take_descriptor(value);
        break;
    case 'm':
        options->launch.method = atoi(value);
        break;
    case 'w':
        options->launch.working_directory = value;
        break;
    case 'r':
        settings.looks = atoi(value);
        break;
    case 'd':
        settings.detail = atoi(value);
        break;
    case 'W':
        watch_start(atoi(value));
        break;
    case 'g':
        options->launch.own_group = true;
        break;
    case 'p':
        options->launch.existing_pid = atoi(value);
        break;
    case 'f':
        options->launch.go_fd = take_descriptor(value);
        break;
    case 'M':
        options->max_memory_bytes = strtoull(value, NULL, 10);
        break;
    case 'H':
        holding_start();
        break;
    default:
        set_option_of_view(options, letter, value);
    }
}

static struct options parse_options(int count, char **words) {
    static const char LETTERS[] = "+c:t:o:s:m:w:r:d:W:gp:f:M:HS:P:I:b:B:T:V:U:";
    struct options options = {
        .control_fd = -1,
        .trace_fd = -1,
        .output_fd = -1,
        .max_memory_bytes = UINT64_MAX,
        .launch = {.method = METHOD_UNSEEN, .shared_fd = -1, .go_fd = -1, .listener_fd = -1, .guard_fd = -1}};
    for (int letter = getopt(count, words, LETTERS); letter != -1; letter = getopt(count, words, LETTERS))
        set_option(&options, letter, optarg);
    if (options.control_fd < 0 || optind == count)
        refuse_arguments();
    options.directory = words[optind];
    options.launch.command = words + optind + 1;
    if (!options.launch.working_directory)
        options.launch.working_directory = options.directory;
    return options;
}

/* The user's LD_PRELOAD is meant for the program. chaoskit has renamed it, to keep it out of this process. */
static void restore_users_preload(void) {
    const char *libraries = getenv("CHAOSKIT_LD_PRELOAD");
    if (libraries && setenv("LD_PRELOAD", libraries, true) != 0)
        fatal(errno, "cannot set LD_PRELOAD");
    unsetenv("CHAOSKIT_LD_PRELOAD");
}

/* A write past `ulimit -f` then fails, and that can be reported. The program gets a signal mask of its own.
 */
static void block_file_size_signal(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &signals, NULL);
}

static _Noreturn void give_up(const char *step) {
    control_send("failed %s %d", step, errno);
    control_send("ended 0 0");
    exit(0);
}

static void set_up(struct options *options) {
    fatal_report_to(options->control_fd);
    block_file_size_signal();
    restore_users_preload();
    signal(SIGCHLD, SIG_DFL); /* If it were still ignored, the kernel would throw each exit status away. */
    settings.chaoskit_pid = getppid();
    settings.has_daemon = options->launch.method == METHOD_MOUNTED;
    integrity_create_memory(options->launch.shared_fd);
    control_open(options->control_fd);
    trace_open(options->trace_fd, options->output_fd);
    launch_prepare(&options->launch);

    if (!view_enter(options->directory))
        give_up("namespace");
    if (options->scratch)
        admission_start(options->scratch);
    if (!view_become_user(options->launch.own_group))
        give_up("user");
    if (!launch_start_guard(&options->launch))
        give_up("fork");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    settings.supervisor_pid = getpid();
    integrity_publish_settings();
    outside_all_synced(); /* What was there before the run counts as durable. */
}

static void finish(void) {
    integrity_check();
    service_close();
    stores_record_rest();
    struct usage usage = usage_total();
    control_send("ended %" PRIu64 " %" PRIu64, usage.cpu_us, usage.peak_bytes);
}

int main(int count, char **words) {
    struct options options = parse_options(count, words);
    set_up(&options);
    struct run run = {.launch = options.launch, .awaited_output_bytes = UINT64_MAX};
    loop_run(&run, options.control_fd, options.output_fd, options.max_memory_bytes);
    finish();
    return 0;
}
