/* Functions of libc that make their calls from within, where no wrapper sees them. The guard catches the
 * rest. */
#undef _FORTIFY_SOURCE
#include "intercept.h"
#include "shortcut.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define ALSO_64(name) EXPORTED __typeof__(name) name##64 __attribute__((alias(#name)))
#define RANDOM_LETTERS 6
#define STREAM_METHODS 21

EXPORTED int remove(const char *path) {
    return unlink(path) && (errno != EISDIR || rmdir(path)) ? -1 : 0;
}

EXPORTED int posix_fallocate(int fd, off_t offset, off_t length) {
    if (!fallocate(fd, 0, offset, length))
        return 0;
    return errno == EOPNOTSUPP ? NEXT(posix_fallocate)(fd, offset, length) : errno;
}
ALSO_64(posix_fallocate);

EXPORTED int fchmodat(int directory, const char *path, mode_t mode, int flags) {
    struct stat status;
    if (flags &&
        (flags != AT_SYMLINK_NOFOLLOW || fstatat(directory, path, &status, flags) || S_ISLNK(status.st_mode)))
        return NEXT(fchmodat)(directory, path, mode, flags);
    return INTERCEPTED(fchmodat, directory, (uint64_t)path, mode);
}

static int make_temporary(char *template, int suffix_bytes, int flags, bool directory) {
    static const char LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    long start = (long)strlen(template) - suffix_bytes - RANDOM_LETTERS;
    if (suffix_bytes < 0 || start < 0 || strncmp(template + start, "XXXXXX", RANDOM_LETTERS))
        return errno = EINVAL, -1;
    for (int attempt = 0; attempt < TMP_MAX; attempt++) {
        unsigned char chance[RANDOM_LETTERS];
        if (getrandom(chance, sizeof chance, 0) < 0)
            return -1;
        for (int i = 0; i < RANDOM_LETTERS; i++)
            template[start + i] = LETTERS[chance[i] % (sizeof LETTERS - 1)];
        int result = directory ? mkdir(template, 0700)
                               : open(template, (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL, 0600);
        if (result >= 0 || errno != EEXIST)
            return result;
    }
    return -1;
}

#define TEMPORARY(name, parameters, suffix_bytes, flags)                                                     \
    EXPORTED int name parameters {                                                                           \
        return make_temporary(template, suffix_bytes, flags, false);                                         \
    }                                                                                                        \
    ALSO_64(name)
TEMPORARY(mkstemp, (char *template), 0, 0);
TEMPORARY(mkostemp, (char *template, int flags), 0, flags);
TEMPORARY(mkstemps, (char *template, int suffix_bytes), suffix_bytes, 0);
TEMPORARY(mkostemps, (char *template, int suffix_bytes, int flags), suffix_bytes, flags);

EXPORTED char *mkdtemp(char *template) {
    return make_temporary(template, 0, 0, true) ? NULL : template;
}

/* Creates or truncates the file where that is seen, and leaves libc an open that changes nothing. */
static bool open_first(const char *path, const char *mode, char rest[static 64]) {
    struct stat status;
    size_t letters = strcspn(mode, ",");
    char *exclusive = memchr(strncpy(rest, mode, 63), 'x', smaller(letters, 63));
    int flags = O_WRONLY | O_CREAT | (*mode == 'w' ? O_TRUNC : 0);
    shortcut_notice(SYS_openat, NULL);
    if (!path || !strspn(mode, "wa") || !intercept_is_active() ||
        (!stat(path, &status) && !S_ISREG(status.st_mode)))
        return true;
    if (exclusive) {
        flags |= O_EXCL;
        *exclusive = 'b';
    }
    int fd = open(path, flags | O_CLOEXEC, 0666);
    return fd >= 0 && !close(fd);
}

EXPORTED FILE *fopen(const char *path, const char *mode) {
    char rest[64] = "";
    return open_first(path, mode, rest) ? NEXT(fopen)(path, rest) : NULL;
}
ALSO_64(fopen);

EXPORTED FILE *freopen(const char *path, const char *mode, FILE *stream) {
    char rest[64] = "";
    fflush(stream);
    return open_first(path, mode, rest) ? NEXT(freopen)(path, rest, stream) : NULL;
}
ALSO_64(freopen);

static ssize_t write_stream(FILE *stream, const char *data, ssize_t count) {
    ssize_t done = 0, written = 0;
    while (done < count && (written = write(stream->_fileno, data + done, count - done)) >= 0)
        done += written;
    if (written < 0)
        stream->_flags |= _IO_ERR_SEEN;
    if (stream->_offset >= 0)
        stream->_offset += done;
    return done;
}

static ssize_t read_stream(FILE *stream, void *buffer, ssize_t count) {
    return read(stream->_fileno, buffer, count);
}

/* stdio does its I/O through a table of methods. An entry is replaced only if it is known by its address. */
static void replace_method(const char *table_name, const char *method_name, void *ours) {
    void **table = dlsym(RTLD_NEXT, table_name), *theirs = dlsym(RTLD_NEXT, method_name);
    size_t page = sysconf(_SC_PAGESIZE);
    for (int i = 0; table && theirs && i < STREAM_METHODS; i++)
        if (table[i] == theirs &&
            !mprotect((void *)((uintptr_t)&table[i] & -page), page, PROT_READ | PROT_WRITE))
            table[i] = ours;
}

__attribute__((constructor)) static void enter_stdio(void) {
    for (int wide = 0; wide < 2 && intercept_is_active(); wide++) {
        replace_method(wide ? "_IO_wfile_jumps" : "_IO_file_jumps", "_IO_file_write", write_stream);
        replace_method(wide ? "_IO_wfile_jumps" : "_IO_file_jumps", "_IO_file_read", read_stream);
    }
}
