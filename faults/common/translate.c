/* Goes through the thread's links in /proc. A symlink on the way may mean something else to us than to the
 * thread, as /dev/stdin and /proc/self do, and so those are followed here. */
#include "translate.h"

#include "calls.h"
#include "kernel.h"

#include <errno.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MAX_SYMLINKS 40 /* The kernel follows no more than this. */
#define START_BYTES 48

static void write_start(pid_t tid, int directory_fd, const char *path, char start[START_BYTES]) {
    if (*path == '/') /* The thread may have a root directory, or mounts, of its own. */
        snprintf(start, START_BYTES, "/proc/%d/root", tid);
    else if (directory_fd == AT_FDCWD)
        snprintf(start, START_BYTES, "/proc/%d/cwd", tid);
    else
        snprintf(start, START_BYTES, "/proc/%d/fd/%d", tid, directory_fd);
}

static bool meets_a_symlink(const char *start, const char *path, bool follow) {
    struct open_how how = {.flags = O_PATH | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW),
                           .resolve = RESOLVE_NO_SYMLINKS};
    int start_fd = kernel_open(start, O_PATH);
    if (start_fd < 0)
        return false;
    /* The guard need not be shown a call that changes nothing. */
    int fd = KERNEL_CALL(openat2, with_seen_mark(start_fd), (uintptr_t)(path + strspn(path, "/")),
                         (uintptr_t)&how, sizeof how);
    kernel_close(start_fd);
    if (fd >= 0)
        kernel_close(fd);
    return fd == -ELOOP || fd == -ENOSYS || fd == -EPERM; /* A container may deny this call. */
}

static bool is_in_proc(const char *directory) {
    struct statfs status;
    return KERNEL_CALL(statfs, (uintptr_t)directory, (uintptr_t)&status) == 0 &&
           status.f_type == PROC_SUPER_MAGIC;
}

/* Only the supervisor and the guard get here, and each has one thread. A link in /proc, such as a
 * descriptor's, is left for the kernel, since its text may not lead to its file. */
static int follow_symlinks(pid_t tid, const char *path, bool follow, char done[PATH_MAX]) {
    static char rest[2 * PATH_MAX], target[2 * PATH_MAX];
    strcpy(rest, path);
    char *name = rest;
    for (int links = 0; *(name += strspn(name, "/")) != '\0' && links <= MAX_SYMLINKS;) {
        size_t used = strlen(done), name_bytes = strcspn(name, "/");
        char *after = name + name_bytes;
        if (used + 1 + name_bytes >= PATH_MAX)
            return PATH_MAX;
        sprintf(done + used, "/%.*s", (int)name_bytes, name);
        bool is_last = after[strspn(after, "/")] == '\0';
        ssize_t target_bytes = is_last && !follow ? -1 : readlink(done, target, PATH_MAX - 1);
        name = after;
        if (target_bytes < 0)
            continue;
        bool means_itself = strcmp(done + used, "/self") == 0 || strcmp(done + used, "/thread-self") == 0;
        done[used] = '\0';
        if (is_in_proc(done)) {
            done[used] = '/';
            if (means_itself)
                snprintf(done, PATH_MAX, "/proc/%d", tid);
            continue;
        }
        if (strlen(after) >= PATH_MAX)
            return PATH_MAX;
        strcpy(target + target_bytes, after);
        name = strcpy(rest, target);
        if (*name == '/')
            write_start(tid, AT_FDCWD, name, done);
        links++;
    }
    return strlen(done);
}

int translate_path(pid_t tid, int directory_fd, const char *path, bool follow, char translated[PATH_MAX]) {
    char start[START_BYTES];
    write_start(tid, directory_fd, path, start);
    if (tid != kernel_thread_id() && meets_a_symlink(start, path, follow))
        return follow_symlinks(tid, path, follow, strcpy(translated, start));
    int length = snprintf(translated, PATH_MAX, "%s%s%s", start, *path == '/' ? "" : "/", path);
    return length >= PATH_MAX && *path == '/' ? snprintf(translated, PATH_MAX, "%s", path) : length;
}
