/* Finds the file that a thread means by a descriptor, a path or an address, for decode.c.
 *
 * The kernel is asked each time, so dup, fork and descriptor passing need no bookkeeping. Each function
 * returns false if there is nothing that a call could act on. If there may be something, but it is hidden
 * from us, it also leaves a note in the trace. */
#pragma once
#include "place.h"

#include <sys/types.h>

struct file_range {
    uint64_t offset, length;
    uint64_t end_address; /* The next mapping may begin here. */
};

bool locate_descriptor(pid_t tid, int fd, struct place *place);

/* That leaves a pipe, a socket or a device without a path. This finds one. */
bool locate_special_file(struct place *place);

/* The last name of the path need not exist. `follow` says whether a symlink there is followed. */
bool locate_path(pid_t tid, int directory_fd, const char *path, bool follow, struct place *place);

/* Does the same for openat2 with RESOLVE_IN_ROOT, which takes the descriptor for the root directory. */
bool locate_path_in_root(pid_t tid, int directory_fd, const char *path, bool follow, struct place *place);

/* Says whether a relative path starts from somewhere in the directory under test, however deep. */
bool locate_starts_in_directory(pid_t tid, int directory_fd);

/* Finds the first shared mapping that overlaps the addresses, and the part of its file that they cover. It
 * passes over files that can't be stored to, and those that could never be inside. */
bool locate_mapping(pid_t tid, uint64_t address, uint64_t length, struct place *place,
                    struct file_range *range);

/* locate.c has these two for locate_mapping.c. */
bool locate_read_link(const char *link, char target[PATH_MAX]);
void locate_drop_deleted_suffix(struct place *place);
