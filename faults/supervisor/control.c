#include "control.h"

#include "../common/trace.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int channel;

void control_open(int fd) {
    channel = fd;
}

void control_send(const char *format, ...) {
    char line[128];
    va_list values;
    va_start(values, format);
    int length = vsnprintf(line, sizeof line - 1, format, values);
    va_end(values);
    line[length] = '\n';
    trace_flush();
    send(channel, line, length + 1, MSG_NOSIGNAL);
}

bool control_receive(bool (*obey)(const char *command)) {
    static char pending[1 << 17];
    static size_t used;
    ssize_t count = read(channel, pending + used, sizeof pending - used);
    if (count <= 0)
        return false;
    used += count;
    for (char *end; (end = memchr(pending, '\n', used));) {
        *end = 0;
        control_send(obey(pending) ? "ok" : "refused");
        used -= end + 1 - pending;
        memmove(pending, end + 1, used);
    }
    return true;
}
