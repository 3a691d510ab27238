/* Path patterns, by which a rule chooses its files. chaoskit/core/pattern.py matches the same way. */
#pragma once
#include <stdbool.h>

/* `*` and `?` stay within one name, `**` crosses directories, and %XX is the byte with that hex value.
 * At most PATH_MAX bytes of the pattern are read, so it may lie in memory that the program can damage. */
bool pattern_matches(const char *pattern, const char *path);
