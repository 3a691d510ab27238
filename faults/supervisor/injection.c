/* Connects the rules in the shared memory with chaoskit on one side, and the process tree on the other. */
#include "injection.h"

#include "../common/shared.h"
#include "../common/unflushed.h"
#include "control.h"
#include "paused.h"
#include "proc.h"
#include "process_tree.h"
#include "tasks.h"

#include <errno.h>

/* This is a private copy of `shared->rules.armed`. chaoskit must never hear of a rule that it has not armed,
 * even if the shared memory is damaged. */
static uint64_t armed;

bool injection_arm(unsigned rule_index, const char *text) {
    injection_disarm(rule_index);
    if (!rules_arm(&shared->rules, rule_index, text))
        return false;
    armed |= rule_bit(rule_index);
    /* Without a trace, the preload library has not followed the calls that no rule concerned. */
    if (!settings.recording && shared->rules.by_index[rule_index].action == ACTION_FAIL_CLOSE)
        unflushed_forget_all();
    shared->names_changed++; /* The preload library then forgets which descriptors no rule concerned. */
    return true;
}

void injection_disarm(unsigned rule_index) {
    if (rule_index >= MAX_RULES)
        return;
    armed &= ~rule_bit(rule_index);
    rules_disarm(&shared->rules, rule_index);
}

bool injection_rules_are_intact(void) {
    return shared->rules.armed == armed && rules_are_sound(&shared->rules);
}

static void send_firings(uint64_t rules, pid_t tid) {
    shared->rules.reported |= rules;
    while (rules)
        control_send("fired %u %d %d", take_rule_index(&rules), proc_process_of(tid), tid);
}

void injection_report(uint64_t fired, pid_t tid) {
    if (fired)
        send_firings(rules_unreported(&shared->rules, fired & armed), tid);
}

void injection_report_pause(uint64_t fired, pid_t tid) {
    send_firings(fired & armed, tid);
}

/* A store makes no call, so common/apply.c has nothing to hold or fail. It has happened by the time it is
 * seen, and a kill is the only fault left. The kill also stands for the SIGBUS with which the kernel answers
 * a store into a hole on a full disk. */
void injection_apply_to_store(struct op *store) {
    assert(store->record.kind == OP_STORE);
    struct decision decision = rules_decide(&shared->rules, store);
    bool kills = decision.kill_before || decision.kill_after || decision.error == ENOSPC;
    if (!kills || process_tree_is_dying())
        return;
    store->record.flags |= FLAG_FAULTED;
    injection_report(decision.fired, process_tree_leader());
    injection_kill_all();
}

void injection_kill_all(void) {
    process_tree_start_dying();
    tasks_kill_all();
    process_tree_kill_children();
    paused_cancel();
}
