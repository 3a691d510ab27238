/* The line protocol with the Python side. Every command is answered, after it has taken effect. */
#pragma once
#include <stdbool.h>

void control_open(int fd);
/* The trace is flushed first, so that it is complete up to the event. */
void control_send(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Reads once, and answers each whole line with "ok" or "refused". False when the other side is gone. */
bool control_receive(bool (*obey)(const char *command));
