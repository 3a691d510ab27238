/* Takes a file's unflushed writes back, for a close that fails. unflushed.h says which those are. */
#pragma once

#include "invocation.h"

/* Call this before each write. While a rule may fail a close, it keeps the bytes that are overwritten. */
void discard_prepare(const struct invocation *write);

/* Changes the real file, and adds what it has done to the trace as implied operations. */
void discard_writes(const struct invocation *closing);
