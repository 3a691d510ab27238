/* Finds the file that a thread means by a descriptor, a path or an address.
 * The kernel is asked each time, so dup, fork and descriptor passing need no bookkeeping. */
#pragma once
#include "peer.h"

#define UNINSPECTABLE "calls of a process that forbids inspection (PR_SET_DUMPABLE)"

struct place {
    bool inside, exists;
    struct stat status;
    uint64_t parent;           /* the inode of its directory, if it was found by name and is inside */
    char path[PATH_MAX];       /* relative if inside, else absolute */
    char handle[2 * PATH_MAX]; /* opens the file from this process */
};

struct mapped_range {
    uint64_t offset, length;
};

/* `root` has no symlink in it. */
void locate_init(const char *root);
const char *locate_root(void);
bool locate_on_our_device(const struct stat *status);
/* These are false if there is nothing that a call could act on. They leave a note in the trace if
 * there may be something, but it is hidden from us. */
bool locate_descriptor(pid_t tid, int fd, struct place *place);
bool locate_path(pid_t tid, int directory_fd, const char *path, bool follow, struct place *place);
/* The first shared file mapping inside the directory that overlaps the addresses. */
bool locate_mapping(pid_t tid, uint64_t address, uint64_t length, struct place *place,
                    struct mapped_range *range);
/* Valid until the next call. */
const char *locate_absolute(const char *path);
/* Notes that something can't be seen, and returns false. */
bool locate_hidden(const char *why);

static inline bool is_stored(const struct place *place) {
    mode_t mode = place->status.st_mode;
    return place->exists && (S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode));
}
