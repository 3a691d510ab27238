/* Ends the supervisor when it can't go on, and tells chaoskit why. Its stderr is the program's. */
#pragma once

void fatal_report_to(int control_fd);

/* `error` is an errno, or 0. The text says what could not be done. */
_Noreturn void fatal(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
