/* How the preload library and the guard reach the supervisor. client.c also stands in for the parts of
 * trace.h, outside.h and mappings.h that decoding and recording use. */
#pragma once
#include "shared.h"

extern int client_line;

/* `op` and `place` may be NULL. Returns once the errand is done. */
uint32_t client_ask(enum errand errand, const struct op *op, const struct place *place);
/* Returns how many releases there had been, for `client_await_release`. */
uint32_t client_strike(const struct decision *decision, const struct op *op, pid_t tid);
void client_await_release(uint32_t releases);
/* Has all that came before `next` recorded. NULL stands for something that tells the outside world. */
void client_settle(const struct op *next);
bool client_is_output(const struct place *place);
