/* How the preload library and the guard reach the supervisor. supervisor/service.c is the other end. */
#pragma once
#include "shared.h"

/* Maps the memory at `path` and copies the settings. On failure it returns false, and `shared` stays NULL. */
bool client_join(const char *path, enum channel_index channel_index);

/* begin_request locks the channel, and returns the request for the caller to fill in. send_request waits
 * until the supervisor has dealt with it, unlocks the channel, and returns the answer. */
struct request *begin_request(enum request_kind kind);
struct request *begin_request_about(enum request_kind kind, const struct place *file);
uint64_t send_request(void);
/* This is send_request for an answer that is a path. It returns false if there is none. */
bool send_request_for_path(char path[PATH_MAX]);
void request_set_op(struct request *request, const struct op *op);

/* Sends a request that needs no field but its kind. */
void client_ask(enum request_kind kind);

/* Makes the supervisor empty the ring, and does not wait for that. */
void client_wake_supervisor(void);

/* Waits until the paused threads are let go. `releases` is the answer to the request to pause. */
void client_await_release(uint32_t releases);

/* Has the supervisor record the stores and the output that came before `next`. NULL stands for a write to a
 * pipe, socket or terminal, which may acknowledge any store. */
void client_catch_up(const struct op *next);

/* Says whether the place is the program's recorded stdout. */
bool client_is_output(const struct place *place);
