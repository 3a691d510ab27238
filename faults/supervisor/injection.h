/* The supervisor's part in a fault, whichever way the call was seen: it arms the rules, tells chaoskit of
 * their firings, and kills the process tree. The tracer, the service and the search for stores call it. */
#pragma once
#include "../common/op.h"

#include <sys/types.h>

/* These take what rules_arm() and rules_disarm() take. */
bool injection_arm(unsigned rule_index, const char *text);
void injection_disarm(unsigned rule_index);
bool injection_rules_are_intact(void);

/* `fired` is a set of rules. One that fires over and over is reported only the first time. */
void injection_report(uint64_t fired, pid_t tid);

/* A pause is reported each time, since chaoskit must end it. */
void injection_report_pause(uint64_t fired, pid_t tid);

/* Applies the rules to a store that is about to be recorded. */
void injection_apply_to_store(struct op *store);

/* Kills every process of the tree, and records the paused calls as cancelled. */
void injection_kill_all(void);
