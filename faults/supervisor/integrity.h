/* Makes the shared memory, and later checks that the program has not written over it. The check is for
 * accidents, such as a stray pointer. It is no defence against a program that sets out to deceive. */
#pragma once

/* With an `fd` of -1 the memory is private, which is enough when there are no clients. */
void integrity_create_memory(int fd);

/* Gives the clients the supervisor's `settings`. */
void integrity_publish_settings(void);

/* Leaves a note in the trace, so that the run is inconclusive, if the memory is damaged or a lock has failed.
 * It is called whenever chaoskit may take the trace to be complete. */
void integrity_check(void);
