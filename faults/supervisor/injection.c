#include "injection.h"

#include "../common/mappings.h"
#include "../common/shared.h"
#include "control.h"
#include "process_tree.h"
#include "service.h"
#include "tracer.h"

#include <errno.h>

void injection_report(const struct decision *decision, pid_t tid) {
    uint64_t news = rules_news(&shared->rules, decision);
    shared->rules.reported |= news;
    for (; news; news &= news - 1)
        control_send("fired %d %d %d", __builtin_ctzll(news), family_process_of(tid), tid);
}

/* Stores have happened by the time they are seen, so a kill is the only fault that applies. It also stands
 * for the SIGBUS with which the kernel answers a store into a hole on a full disk. */
static void judge_store(struct op *op) {
    struct decision decision = rules_decide(&shared->rules, op);
    if (shared->dying || !(decision.kill || decision.kill_after || decision.error == ENOSPC))
        return;
    op->is.flags |= FLAG_FAULTED;
    injection_report(&decision, family_leader());
    injection_kill_all();
}

void injection_notice_stores(const struct op *next) {
    mappings_scan(next, judge_store);
}

void injection_kill_all(void) {
    shared->dying = true;
    tracer_kill_all();
    family_kill_children();
    service_cancel_paused();
}
