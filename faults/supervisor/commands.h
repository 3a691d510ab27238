/* What chaoskit can tell the supervisor to do. Each command is answered with "ok" or "refused", after it has
 * taken effect.
 *
 *   start             starts the process tree
 *   arm INDEX RULE    arms a rule, in the form that common/rules.h gives
 *   scope INDEX LOOKS DIRECTORY
 *                     keeps a rule to a directory, which is in hexadecimal; see scopes.h
 *   disarm INDEX      disarms it
 *   count INDEX       sends "count INDEX FIRINGS"
 *   release           lets every paused thread go on
 *   await BYTES       sends "printed" once the program's output is longer than this
 *   flush             brings the trace file up to date, as every answer does
 *   kill              ends the run
 */
#pragma once
#include "launch.h"

#include <stdint.h>

/* This is the state of the run, which the commands change and the main loop acts on. */
struct run {
    struct launch launch;
    bool has_started;
    bool is_leaving;               /* The supervisor is to exit, and leave the visited process running. */
    uint64_t awaited_output_bytes; /* It is UINT64_MAX while nothing is awaited. */
};

/* Reads from the control socket once, and obeys what has come. It returns false when chaoskit is gone. */
bool commands_obey(struct run *run);

/* Does what "kill" does: it kills the process tree, or leaves a process that is only visited. */
void commands_end_run(struct run *run);
