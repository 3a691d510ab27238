/* Sends "died ERRNO TEXT" by itself, since control.c would first write the trace, and that may be what has
 * failed. */
#include "fatal.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static int report_fd = -1;

void fatal_report_to(int control_fd) {
    report_fd = control_fd;
}

void fatal(int error, const char *format, ...) {
    char text[1024], line[sizeof text + 32];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    text[strcspn(text, "\n")] = '\0';
    int length = snprintf(line, sizeof line, "died %d %s\n", error, text);
    if (send(report_fd, line, length, MSG_NOSIGNAL) != length)
        fputs(line, stderr);
    _exit(1);
}
