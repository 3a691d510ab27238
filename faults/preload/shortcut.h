/* The fast path for a run that is not recorded, where a call that no rule concerns need not be decoded.
 * intercept.c asks here first. Nothing here reads the program's memory. */
#pragma once
#include "../common/calls.h"

/* This is told of every wrapped call, since some make a descriptor mean another file. */
void shortcut_notice(long number, const uint64_t arguments[6]);

/* This is told when libc is about to open a file from within, where no wrapper sees it. */
void shortcut_forget_descriptors(void);

/* Says whether a call on a descriptor can go straight to libc. */
bool shortcut_skips_descriptor(const struct call *call, const uint64_t arguments[6]);

/* Says whether a call on a path can go straight to the kernel. The caller must still increment
 * `names_changed`. */
bool shortcut_skips_name(const struct call *call);
