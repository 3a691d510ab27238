/* Answers the requests of the preload library and the guard. common/client.h is the other end. */
#pragma once

/* Empties the ring, and deals with the requests that are waiting. */
void service_answer(void);

/* From now on the clients pass every call through, and wait for nothing. */
void service_close(void);
