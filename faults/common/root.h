/* The watched directories, and the conversion between absolute paths and those of the trace. A path in the
 * directory under test is relative to it. Any other stays absolute. */
#pragma once
#include "place.h"

/* Under FUSE the guard passes the mount point, since that is where the program works. `path` is absolute,
 * has no symlink in it, and stays valid. */
void root_move(const char *path, dev_t device);

const char *root_path(unsigned volume);

/* Says whether the file is on the same file system as the directory. */
bool root_shares_device(const struct stat *file);

/* Gives the id of the mount that the path leads to, or 0. `flags` are those of statx. */
uint64_t root_mount_of(const char *path, int flags);

/* Takes a place with an absolute `path`. This sets `inside` and `volume`, and gives the path the form that
 * it has in the trace. Its `access_path` must lead to the mount that the file is on. */
void root_claim(struct place *place);

/* Writes the absolute form of a path from the trace. */
void root_make_absolute(const char *path, char absolute[2 * PATH_MAX]);

/* Says whether the absolute path is `directory` or lies below it. */
bool path_is_within(const char *path, const char *directory);

/* Says whether the absolute path is in the directory that holds the one under test, as $TMPDIR is. */
bool path_is_beside_root(const char *path);

/* Says whether --ignore names this path of the trace. */
bool path_is_ignored(const char *path);

/* Only the supervisor calls these. The first returns false if the settings have no room for the volume. */
bool root_add_volume(const char *path);
void root_drop_further_volumes(void);
