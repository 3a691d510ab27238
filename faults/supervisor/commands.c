/* Parses chaoskit's commands, and hands each to the part of the supervisor that it concerns. */
#include "commands.h"

#include "../common/shared.h"
#include "control.h"
#include "injection.h"
#include "integrity.h"
#include "operation.h"
#include "paused.h"
#include "scopes.h"
#include "tasks.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

void commands_end_run(struct run *run) {
    if (run->launch.method != METHOD_VISITED) {
        injection_kill_all();
        return;
    }
    tasks_settle_skipped_calls();
    run->is_leaving = true; /* The kernel detaches from the process when we exit. */
}

static bool start(struct run *run) {
    if (run->has_started)
        return false;
    run->has_started = true;
    return launch_start(&run->launch);
}

static bool send_count(unsigned rule_index) {
    if (rule_index >= MAX_RULES)
        return false;
    control_send("count %u %" PRIu64, rule_index, shared->rules.by_index[rule_index].firings);
    return true;
}

static bool set_scope(unsigned rule_index, uint32_t looks, const char *digits) {
    char directory[PATH_MAX] = "";
    for (size_t i = 0; i + 1 < sizeof directory && digits[2 * i]; i++)
        if (!digits[2 * i + 1] || sscanf(digits + 2 * i, "%2hhx", (unsigned char *)directory + i) != 1)
            return false;
    return scopes_set(rule_index, looks, directory);
}

/* Returns false if the command is refused. */
static bool obey(struct run *run, const char *command) {
    unsigned rule_index, looks;
    int rest_start = 0;
    shared->names_changed++; /* chaoskit may have tampered with the directory since its last command. */
    if (sscanf(command, "arm %u %n", &rule_index, &rest_start) == 1)
        return injection_arm(rule_index, command + rest_start);
    if (sscanf(command, "scope %u %u %n", &rule_index, &looks, &rest_start) == 2)
        return set_scope(rule_index, looks, command + rest_start);
    if (sscanf(command, "disarm %u", &rule_index) == 1) {
        injection_disarm(rule_index);
        return true;
    }
    if (sscanf(command, "count %u", &rule_index) == 1)
        return send_count(rule_index);
    if (sscanf(command, "await %" SCNu64, &run->awaited_output_bytes) == 1)
        return true;
    if (strcmp(command, "start") == 0)
        return start(run);
    if (strcmp(command, "release") == 0) {
        operation_release();
        paused_release();
        return true;
    }
    if (strcmp(command, "kill") == 0) {
        commands_end_run(run);
        return true;
    }
    return strcmp(command, "flush") == 0;
}

bool commands_obey(struct run *run) {
    if (!control_receive())
        return false;
    /* This comes first, since a command may overwrite damaged memory, and chaoskit may read the trace as soon
     * as it has the answer. */
    integrity_check();
    for (const char *command = control_next_command(); command; command = control_next_command())
        control_send("%s", obey(run, command) ? "ok" : "refused");
    return true;
}
