/* Frames the lines on the control socket. */
#include "control.h"

#include "trace_file.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int control_fd = -1;

/* This holds the longest command, which arms a rule whose every step has a pattern of PATH_MAX bytes. */
static char received[1 << 17];
static size_t received_bytes, consumed_bytes;

void control_open(int fd) {
    control_fd = fd;
}

void control_send(const char *format, ...) {
    static char line[4 * PATH_MAX + 128]; /* The longest has two paths in hexadecimal. */
    va_list values;
    va_start(values, format);
    int wanted_bytes = vsnprintf(line, sizeof line, format, values);
    va_end(values);
    assert(wanted_bytes >= 0);
    /* vsnprintf returns the length that it would have needed. The newline takes the null byte's place. */
    size_t text_bytes = smaller(wanted_bytes, sizeof line - 1);
    line[text_bytes] = '\n';
    trace_flush();
    send(control_fd, line, text_bytes + 1, MSG_NOSIGNAL); /* If chaoskit is gone, the next read says so. */
}

bool control_receive(void) {
    assert(consumed_bytes <= received_bytes);
    received_bytes -= consumed_bytes;
    memmove(received, received + consumed_bytes, received_bytes);
    consumed_bytes = 0;
    ssize_t count = read(control_fd, received + received_bytes, sizeof received - received_bytes);
    if (count <= 0)
        return false;
    received_bytes += count;
    return true;
}

const char *control_next_command(void) {
    char *line = received + consumed_bytes;
    char *newline = memchr(line, '\n', received_bytes - consumed_bytes);
    if (!newline)
        return NULL;
    *newline = '\0';
    consumed_bytes = newline + 1 - received;
    return line;
}
