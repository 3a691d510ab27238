/* What the search for stores must be told. A store through a shared mapping makes no call, so it is found by
 * comparing the file with its past. supervisor/stores.c does that, and mappings_client.c asks it. */
#pragma once
#include "op.h"
#include "place.h"

/* The file is about to be mapped, so stores may change it from now on. */
void mappings_watch(const struct place *file);

/* The operation has succeeded, and what it changed must not be taken for a store. */
void mappings_account(const struct op *op);
