/* Holds what the FUSE daemon has said of each of its threads, and what it may ask about them. */
#include "daemon.h"

#include "export.h"

#include <stdatomic.h>

#define UNKNOWN_THREAD (-1)

static _Thread_local pid_t served_tid;
static _Thread_local bool is_working_unseen;
static _Thread_local uint64_t fired_rules;
static atomic_uint power_switches; /* The power is off while this count is odd. */
static atomic_uint waiting_calls;

/* `tid` is 0 for a request that the kernel makes by itself, and not for a thread. */
EXPORTED void chaoskit_act_for(pid_t tid) {
    served_tid = tid ? tid : UNKNOWN_THREAD;
}

/* Returns the former setting. */
EXPORTED bool chaoskit_work_unseen(bool is_unseen) {
    bool was_unseen = is_working_unseen;
    is_working_unseen = is_unseen;
    return was_unseen;
}

/* Returns the set of the rules that have fired in this thread since it last asked. */
EXPORTED uint64_t chaoskit_take_fired(void) {
    uint64_t rules = fired_rules;
    fired_rules = 0;
    return rules;
}

EXPORTED void chaoskit_switch_power(void) {
    power_switches++;
}

EXPORTED unsigned chaoskit_waiting_calls(void) {
    return waiting_calls;
}

pid_t daemon_served_thread(void) {
    return served_tid;
}

bool daemon_is_working_unseen(void) {
    return is_working_unseen;
}

void daemon_note_fired(uint64_t rules) {
    fired_rules |= rules;
}

unsigned daemon_begin_wait(void) {
    unsigned switches = power_switches;
    waiting_calls++;
    return switches;
}

bool daemon_end_wait(unsigned switches) {
    waiting_calls--;
    return switches % 2 == 0 && switches == power_switches;
}
