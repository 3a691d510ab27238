/* The directory under test, and the conversion between absolute paths and the trace's relative ones. */
#pragma once
#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

/* `path` is absolute, has no symlink in it, and stays valid. Under FUSE, the guard passes the mount point,
 * since that is where the program works. */
void root_set(const char *path, dev_t device);
const char *root_path(void);

/* Says whether the file is on the same file system as the directory. */
bool root_shares_device(const struct stat *file);

/* If the absolute path is in the directory, this makes it relative, in place, and returns true. */
bool root_make_relative(char *path);

/* Writes the absolute form of a path from the trace. */
void root_make_absolute(const char *path, char absolute[2 * PATH_MAX]);
