/* The fence, which stops a change to a file outside the watched directories before it takes effect. Whoever
 * catches a call shows it to the fence first.
 *
 * Content can be changed only through a descriptor that is open for writing, so the fence looks at opens and
 * not at writes. A descriptor that the program has inherited, as from the user's own redirection, is let be.
 */
#pragma once
#include "invocation.h"

/* Returns 0 if the call may run, and otherwise the errno with which it must fail instead. */
int fence_check(struct invocation *invocation);
