/* The socket to chaoskit's Python side, which is in chaoskit/interpose/control.py. Commands come in and
 * events go out, one on each line. commands.c gives the commands their meaning. */
#pragma once
#include <stdbool.h>

void control_open(int fd);

/* Sends one line, which is cut if it is too long. The trace is flushed first, so that chaoskit finds it
 * complete up to the event. */
void control_send(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Reads from the socket once. The result is false when the other side is gone. */
bool control_receive(void);

/* Returns the next whole line that was received, or NULL. It is valid until the next control_receive(). */
const char *control_next_command(void);
