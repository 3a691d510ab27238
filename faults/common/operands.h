/* Finds the files that a call's arguments mean, as its row of the table says. fence.c and the decoder share
 * this. Each function returns false if there is nothing that the call could act on. */
#pragma once
#include "invocation.h"

/* Reads what the pointer in an argument points to. */
bool read_argument(const struct invocation *invocation, int number, void *buffer, size_t count);

/* Gives the thread in whose table the call's descriptor is. */
pid_t descriptor_owner(const struct invocation *invocation);

/* Each of these sets `place`: to the file or name that the call acts on, to what an open opens, to the file
 * whose attributes are set, and to the name that a bind gives a socket. */
bool find_operand(struct invocation *invocation, bool follow);
bool find_opened(struct invocation *invocation, int *open_flags);
bool find_attribute_holder(struct invocation *invocation);
bool find_socket_name(struct invocation *invocation);

/* Sets `source` and `place` to the old and the new name of a link or rename. */
bool find_both_names(struct invocation *invocation);
