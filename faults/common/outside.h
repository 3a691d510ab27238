/* What the program does outside the directory, as far as it matters inside. */
#pragma once
#include <stdbool.h>
#include <sys/stat.h>

/* Notes each path once, so that a report can say where the program did write. */
void outside_changed(const char *path);
/* The file has a name on both sides, so a descriptor that was opened outside counts as well. */
void outside_linked(const char *path);
void outside_synced(const struct stat *file);
void outside_all_synced(void);
/* Whether the data of a file that is being moved in is already on disk. */
bool outside_is_durable(const struct stat *file);
