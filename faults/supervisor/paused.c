/* Keeps the list of the clients' paused calls, for service.c to add to and injection.c to cancel. */
#include "paused.h"

#include "../common/shared.h"
#include "fatal.h"
#include "process_tree.h"
#include "trace_file.h"

#include <errno.h>
#include <stdlib.h>

struct paused_call {
    struct paused_call *next;
    struct op op;
    pid_t stopped_process;
};

static struct paused_call *paused_calls;
static uint32_t release_count;

void paused_add(const struct op *op, pid_t process_to_stop) {
    assert(process_to_stop >= 0);
    struct paused_call *call = malloc(sizeof *call);
    if (!call)
        fatal(errno, "cannot pause a call");
    *call = (struct paused_call){.next = paused_calls, .op = *op, .stopped_process = process_to_stop};
    paused_calls = call;
    if (process_to_stop)
        process_tree_stop_process(process_to_stop);
}

uint32_t paused_release_count(void) {
    return release_count;
}

void paused_release(void) {
    while (paused_calls) {
        struct paused_call *call = paused_calls;
        paused_calls = call->next;
        if (call->stopped_process && !process_tree_is_dying())
            kill(call->stopped_process, SIGCONT);
        free(call);
    }
    release_count++;
    shared->releases = release_count;
    shared_wake(&shared->releases);
}

void paused_cancel(void) {
    for (struct paused_call *call = paused_calls; call; call = call->next)
        trace_append_cancelled(&call->op);
    paused_release();
}
