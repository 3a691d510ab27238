/* The supervisor's side of shared.h. */
#pragma once

/* Empties the ring, and does the errand that is waiting, if one is. */
void service_answer(void);
/* Lets every paused thread go on. */
void service_release(void);
/* Records the paused calls as cancelled, since their processes are about to be killed. */
void service_cancel_paused(void);
/* From now on the clients pass every call through. */
void service_close(void);
