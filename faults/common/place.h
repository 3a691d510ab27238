/* A file, or a name that is still free, as a call refers to it. locate.c finds places, and decode.c makes
 * operations of them. */
#pragma once
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* The trace gives this name to a file that was made with O_TMPFILE. */
#define UNNAMED_FILE "(unnamed)"

struct place {
    bool inside;     /* It is in a watched directory. */
    unsigned volume; /* If so, this says in which. The directory under test is 0. */
    bool exists;     /* Otherwise `status` does not describe it. */
    struct stat status;
    uint64_t parent;     /* This is its directory's file_id(), if it is inside and was found by name. */
    char path[PATH_MAX]; /* It is relative to the directory, or absolute if it is not there. */
    /* This process can open the file by this path, which is often in /proc. */
    char access_path[2 * PATH_MAX];
};

/* Identifies a file in the trace. On overlayfs a directory may have the same inode number as a file. */
static inline uint64_t file_id(const struct stat *file) {
    return S_ISDIR(file->st_mode) ? file->st_ino ^ UINT64_C(1) << 63 : file->st_ino;
}

static inline bool is_same_file(const struct stat *one, const struct stat *other) {
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

static inline int64_t modification_time_ns(const struct stat *file) {
    /* The product wraps for a time that is centuries away, which a signed one may not. */
    return (uint64_t)file->st_mtim.tv_sec * 1000000000 + file->st_mtim.tv_nsec;
}

/* Says whether a disk holds the content of such a file, which is not so for a pipe, socket or device. */
static inline bool mode_is_stored(mode_t mode) {
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode);
}

static inline bool place_is_stored(const struct place *place) {
    return place->exists && mode_is_stored(place->status.st_mode);
}

static inline bool place_is_regular_file(const struct place *place) {
    return place->exists && S_ISREG(place->status.st_mode);
}
