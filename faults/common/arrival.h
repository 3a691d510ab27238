/* Records a file or a directory that comes in from outside, for effect.c. */
#pragma once
#include "invocation.h"

/* Takes a rename or link that has succeeded, and has one name inside and the other outside. Call this before
 * the operation itself is recorded. */
void arrival_record(const struct invocation *invocation);
