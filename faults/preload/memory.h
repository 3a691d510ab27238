/* Checks the program's pointers before the library follows them. A call with a bad pointer must fail with
 * EFAULT, as it does without chaoskit, and not end in a SIGSEGV inside the library. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

bool memory_is_readable(const void *start, size_t count);

/* Finds a string's length. The result is false if it is unreadable, or does not end within `max_bytes`. */
bool memory_measure_string(const char *string, size_t max_bytes, size_t *length);

/* Counts the strings of an array that ends in NULL. The result is false if any part of it is unreadable. */
bool memory_count_strings(char *const strings[], size_t *count);
