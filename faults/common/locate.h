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
};

bool locate_descriptor(pid_t tid, int fd, struct place *place);

/* The last name of the path need not exist. `follow` says whether a symlink there is followed. */
bool locate_path(pid_t tid, int directory_fd, const char *path, bool follow, struct place *place);

/* Finds the first shared mapping of a file in the directory that overlaps the addresses, and the part of the
 * file that they cover. */
bool locate_mapping(pid_t tid, uint64_t address, uint64_t length, struct place *place,
                    struct file_range *range);
