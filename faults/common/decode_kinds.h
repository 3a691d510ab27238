/* The parts of decode.c, one function for each kind of call. Each fills in the operation, and returns false
 * if the call is bound to fail, changes nothing, or has no stored file to act on. */
#pragma once
#include "invocation.h"

/* decode_names.c has these. */
bool decode_new_name(struct invocation *invocation);
bool decode_open(struct invocation *invocation);
bool decode_removal(struct invocation *invocation);
bool decode_link(struct invocation *invocation);
bool decode_rename(struct invocation *invocation);
bool decode_attributes(struct invocation *invocation);

/* decode_content.c has these. */
bool decode_write(struct invocation *invocation);
bool decode_read(struct invocation *invocation);
bool decode_close(struct invocation *invocation);
bool decode_fallocate(struct invocation *invocation);
bool decode_range_sync(struct invocation *invocation);
