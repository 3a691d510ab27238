/* What the supervisor does about the rules, whichever way the calls reach it. */
#pragma once
#include "../common/rules.h"

#include <sys/types.h>

/* A rule that fires over and over is reported once, unless someone must act each time. */
void injection_report(const struct decision *decision, pid_t tid);
/* Records the stores that no call has shown yet; `next` is as for mappings_scan. A rule may kill for one. */
void injection_notice_stores(const struct op *next);
void injection_kill_all(void);
