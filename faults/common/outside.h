/* What the program does outside the directory, as far as it matters inside. supervisor/outside.c keeps track
 * of it, and outside_client.c passes on what a client sees. */
#pragma once
#include <stdbool.h>
#include <sys/stat.h>

/* Notes each path once, so that a report can say where the program did write. */
void outside_changed(const char *path);

/* The file at `path` in the directory now has a name outside too. Calls on a descriptor that was opened by
 * the outside name then count as operations on `path`. */
void outside_linked(const char *path);

void outside_synced(const struct stat *file);
void outside_all_synced(void);

/* Says whether the data of a file that is being moved in is already on disk. */
bool outside_is_durable(const struct stat *file);
