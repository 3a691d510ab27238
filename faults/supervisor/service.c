#include "service.h"

#include "../common/mappings.h"
#include "../common/outside.h"
#include "../common/shared.h"
#include "../common/trace.h"
#include "injection.h"
#include "process_tree.h"

#include <err.h>
#include <errno.h>
#include <stdlib.h>

static struct paused {
    struct paused *next;
    struct op op;
    pid_t stopped_process;
} *paused;

static uint32_t strike(const struct request *request) {
    const struct decision *decision = &request->decision;
    if (decision->pause) {
        struct paused *call = malloc(sizeof *call);
        if (!call)
            err(1, "cannot pause a call");
        *call = (struct paused){paused, request->op, decision->freeze ? family_process_of(request->tid) : 0};
        paused = call;
        if (call->stopped_process)
            family_stop_process(call->stopped_process);
    }
    injection_report(decision, request->tid);
    if (!decision->pause && (decision->kill || decision->kill_after))
        injection_kill_all();
    return shared->releases;
}

static uint32_t run_errand(const struct request *request) {
    switch (request->errand) {
    case ASK_DRAIN:
        trace_collect_output();
        break;
    case ASK_SETTLE:
    case ASK_SETTLE_ALL:
        trace_collect_output();
        injection_notice_stores(request->errand == ASK_SETTLE ? &request->op : NULL);
        break;
    case ASK_STRIKE:
        return strike(request);
    case ASK_WATCH:
        mappings_watch(&request->place);
        break;
    case ASK_ACCOUNT:
        mappings_account(&request->op);
        break;
    case ASK_LINK_OUTSIDE:
        outside_linked(request->place.path);
        break;
    case ASK_OUTSIDE_CHANGED:
        outside_changed(request->place.path);
        break;
    case ASK_OUTSIDE_SYNCED:
        outside_synced(&request->place.status);
        break;
    case ASK_ALL_SYNCED:
        outside_all_synced();
        break;
    case ASK_NOTE:
        trace_note(request->op.is.kind, request->op.path, request->op.is.length);
        break;
    case ASK_IS_DURABLE:
        return outside_is_durable(&request->place.status);
    }
    return 0;
}

void service_answer(void) {
    for (struct line *line = shared->lines; line < shared->lines + LINES; line++) {
        unsigned asked = line->asked;
        trace_drain_ring();
        if (asked == line->answered)
            continue;
        line->request.answer = run_errand(&line->request);
        line->answered = asked;
        shared_wake(&line->answered);
    }
}

void service_release(void) {
    for (struct paused *call; (call = paused); free(call)) {
        paused = call->next;
        if (call->stopped_process && !shared->dying)
            kill(call->stopped_process, SIGCONT);
    }
    shared->releases++;
    shared_wake(&shared->releases);
}

void service_cancel_paused(void) {
    for (struct paused *call = paused; call; call = call->next) {
        call->op.is.error = ECANCELED;
        trace_append(&call->op, NULL, 0);
    }
    service_release();
}

void service_close(void) {
    shared->closed = true;
    for (int i = 0; i < LINES; i++)
        shared_wake(&shared->lines[i].answered);
    shared_wake(&shared->releases);
}
