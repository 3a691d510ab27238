/* Brings glibc's stdio under the wrappers of wrappers.c. It opens, reads and writes from within libc, where
 * LD_PRELOAD does not reach. */
#undef _FORTIFY_SOURCE /* It would define some of these functions inline. */
#include "export.h"
#include "intercept.h"
#include "shortcut.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_MODE_BYTES 64
#define METHODS_IN_TABLE 21 /* This is the number of entries in glibc's struct _IO_jump_t. */

/* Opening a FIFO or a device twice would not be the same as opening it once. */
static bool is_special_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

/* Creates or truncates the file where that is seen, so that libc's own open changes nothing more. It sets
 * `libc_mode` to the mode for that open, and returns false, with errno set, if the file cannot be opened. */
static bool open_ahead_of_libc(const char *path, const char *mode, char libc_mode[MAX_MODE_BYTES]) {
    size_t mode_bytes = strnlen(mode, MAX_MODE_BYTES - 1);
    memcpy(libc_mode, mode, mode_bytes);
    libc_mode[mode_bytes] = '\0';
    shortcut_forget_descriptors();
    bool may_create = mode[0] == 'w' || mode[0] == 'a';
    if (!path || !may_create || !intercept_is_active() || is_special_file(path))
        return true;

    int flags = O_WRONLY | O_CREAT | O_CLOEXEC;
    if (mode[0] == 'w')
        flags |= O_TRUNC;
    /* The letters end at a comma, after which comes the name of a character set. */
    char *exclusive = memchr(libc_mode, 'x', strcspn(libc_mode, ","));
    if (exclusive) {
        flags |= O_EXCL;
        *exclusive = 'b'; /* The file will exist by the time libc opens it, and this letter means nothing. */
    }
    int fd = open(path, flags, 0666);
    return fd >= 0 && close(fd) == 0;
}

EXPORTED FILE *fopen(const char *path, const char *mode) {
    char libc_mode[MAX_MODE_BYTES];
    if (!open_ahead_of_libc(path, mode, libc_mode))
        return NULL;
    return NEXT(fopen)(path, libc_mode);
}
ALSO_64(fopen);

EXPORTED FILE *freopen(const char *path, const char *mode, FILE *stream) {
    char libc_mode[MAX_MODE_BYTES];
    fflush(stream); /* What is buffered must be written before the file is truncated. */
    if (!open_ahead_of_libc(path, mode, libc_mode))
        return NULL;
    return NEXT(freopen)(path, libc_mode, stream);
}
ALSO_64(freopen);

/* This does what glibc's _IO_file_write does, but through the wrapper of write. */
static ssize_t write_stream(FILE *stream, const char *data, ssize_t count) {
    ssize_t done = 0;
    while (done < count) {
        ssize_t written = write(stream->_fileno, data + done, count - done);
        if (written < 0) {
            stream->_flags |= _IO_ERR_SEEN;
            break;
        }
        done += written;
    }
    if (stream->_offset >= 0)
        stream->_offset += done;
    return done;
}

static ssize_t read_stream(FILE *stream, void *buffer, ssize_t count) {
    return read(stream->_fileno, buffer, count);
}

static int close_stream(FILE *stream) {
    return close(stream->_fileno);
}

static bool make_writable(void *address) {
    uintptr_t page_bytes = sysconf(_SC_PAGESIZE);
    uintptr_t page = (uintptr_t)address - (uintptr_t)address % page_bytes;
    return mprotect((void *)page, page_bytes, PROT_READ | PROT_WRITE) == 0;
}

/* stdio does its I/O through tables of methods, whose layout is private. So an entry is replaced only if it
 * is recognized by its address. With another libc nothing is, and the guard sees the writes. */
static void replace_method(const char *table_name, const char *method_name, void *replacement) {
    void **table = dlsym(RTLD_NEXT, table_name);
    void *method = dlsym(RTLD_NEXT, method_name);
    if (!table || !method)
        return;
    for (int i = 0; i < METHODS_IN_TABLE; i++)
        if (table[i] == method && make_writable(&table[i]))
            table[i] = replacement;
}

__attribute__((constructor)) static void replace_stream_methods(void) {
    if (!intercept_is_active())
        return;
    replace_method("_IO_file_jumps", "_IO_file_write", write_stream);
    replace_method("_IO_file_jumps", "_IO_file_read", read_stream);
    replace_method("_IO_file_jumps", "_IO_file_close", close_stream);
    replace_method("_IO_wfile_jumps", "_IO_file_close", close_stream);
    replace_method("_IO_wfile_jumps", "_IO_file_write", write_stream);
    replace_method("_IO_wfile_jumps", "_IO_file_read", read_stream);
}
