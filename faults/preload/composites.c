/* Stands in for functions of libc that make their system calls from within, where no wrapper would see them.
 * They are written again here on top of wrappers.c. streams.c does this for stdio, and the guard catches the
 * functions that are left. */
#undef _FORTIFY_SOURCE /* It would define some of these functions inline. */
#include "export.h"
#include "intercept.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
#include <utime.h>

#define PLACEHOLDER "XXXXXX"
#define PLACEHOLDER_BYTES (sizeof PLACEHOLDER - 1)

EXPORTED int remove(const char *path) {
    if (unlink(path) == 0)
        return 0;
    return errno == EISDIR ? rmdir(path) : -1;
}

/* Where the file system has no fallocate, libc writes zeros instead. */
EXPORTED int posix_fallocate(int fd, off_t offset, off_t length) {
    if (fallocate(fd, 0, offset, length) == 0)
        return 0;
    return errno == EOPNOTSUPP ? NEXT(posix_fallocate)(fd, offset, length) : errno;
}
ALSO_64(posix_fallocate);

static bool exists_and_is_no_symlink(int directory_fd, const char *path) {
    struct stat status;
    return fstatat(directory_fd, path, &status, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISLNK(status.st_mode);
}

/* The system call takes no flags. Where they make a difference, the call is left to libc. */
EXPORTED int fchmodat(int directory_fd, const char *path, mode_t mode, int flags) {
    if (flags == 0 || (flags == AT_SYMLINK_NOFOLLOW && exists_and_is_no_symlink(directory_fd, path)))
        return INTERCEPT(fchmodat, directory_fd, (uintptr_t)path, mode);
    return NEXT(fchmodat)(directory_fd, path, mode, flags);
}

/* libc reads these times itself too, without a check of the pointer. */
static int set_times(int directory_fd, const char *path, const struct timeval times[2], int flags) {
    struct timespec converted[2];
    for (int i = 0; times && i < 2; i++)
        TIMEVAL_TO_TIMESPEC(&times[i], &converted[i]);
    return INTERCEPT(utimensat, directory_fd, (uintptr_t)path, times ? (uintptr_t)converted : 0, flags);
}

EXPORTED int utimes(const char *path, const struct timeval times[2]) {
    return set_times(AT_FDCWD, path, times, 0);
}

EXPORTED int lutimes(const char *path, const struct timeval times[2]) {
    return set_times(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
}

EXPORTED int futimes(int fd, const struct timeval times[2]) {
    return set_times(fd, NULL, times, 0);
}

EXPORTED int futimesat(int directory_fd, const char *path, const struct timeval times[2]) {
    return set_times(directory_fd, path, times, 0);
}

EXPORTED int utime(const char *path, const struct utimbuf *times) {
    if (!times)
        return set_times(AT_FDCWD, path, NULL, 0);
    return set_times(AT_FDCWD, path,
                     (struct timeval[2]){{.tv_sec = times->actime}, {.tv_sec = times->modtime}}, 0);
}

/* Returns where the template has its placeholder, or NULL. libc does not check this pointer either. */
static char *find_placeholder(char *template, int suffix_bytes) {
    size_t length = strlen(template);
    if (suffix_bytes < 0 || length < PLACEHOLDER_BYTES + suffix_bytes)
        return NULL;
    char *placeholder = template + length - suffix_bytes - PLACEHOLDER_BYTES;
    return strncmp(placeholder, PLACEHOLDER, PLACEHOLDER_BYTES) == 0 ? placeholder : NULL;
}

static bool fill_at_random(char *placeholder) {
    static const char LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    unsigned char random_bytes[PLACEHOLDER_BYTES];
    if (getrandom(random_bytes, sizeof random_bytes, 0) < 0)
        return false;
    for (size_t i = 0; i < PLACEHOLDER_BYTES; i++)
        placeholder[i] = LETTERS[random_bytes[i] % strlen(LETTERS)];
    return true;
}

enum temporary { TEMPORARY_FILE, TEMPORARY_DIRECTORY };

/* Returns as open or mkdir does. */
static int make_temporary(enum temporary kind, char *template, int suffix_bytes, int flags) {
    char *placeholder = find_placeholder(template, suffix_bytes);
    if (!placeholder) {
        errno = EINVAL;
        return -1;
    }
    int open_flags = (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL;
    for (int attempt = 0; attempt < TMP_MAX; attempt++) {
        if (!fill_at_random(placeholder))
            return -1;
        int result = kind == TEMPORARY_DIRECTORY ? mkdir(template, 0700) : open(template, open_flags, 0600);
        if (result >= 0 || errno != EEXIST)
            return result;
    }
    return -1;
}

EXPORTED int mkstemp(char *template) {
    return make_temporary(TEMPORARY_FILE, template, 0, 0);
}
ALSO_64(mkstemp);

EXPORTED int mkostemp(char *template, int flags) {
    return make_temporary(TEMPORARY_FILE, template, 0, flags);
}
ALSO_64(mkostemp);

EXPORTED int mkstemps(char *template, int suffix_bytes) {
    return make_temporary(TEMPORARY_FILE, template, suffix_bytes, 0);
}
ALSO_64(mkstemps);

EXPORTED int mkostemps(char *template, int suffix_bytes, int flags) {
    return make_temporary(TEMPORARY_FILE, template, suffix_bytes, flags);
}
ALSO_64(mkostemps);

EXPORTED char *mkdtemp(char *template) {
    return make_temporary(TEMPORARY_DIRECTORY, template, 0, 0) == 0 ? template : NULL;
}
