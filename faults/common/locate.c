/* Resolves descriptors and paths through /proc, which works from any process. */
#include "locate.h"

#include "calls.h"
#include "hidden.h"
#include "kernel.h"
#include "outside.h"
#include "peer.h"
#include "root.h"
#include "shared.h"
#include "translate.h"

#include <errno.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_SYMLINKS 40 /* The kernel follows no more than this. */
#define CACHED_NAMES 8

/* Reading a link in /proc costs more than the write that it is for, so the last few answers are kept. */
static _Thread_local struct cached_name {
    dev_t device;
    ino_t inode;
    uint64_t names_changed;
    bool inside;
    unsigned volume;
    char path[200];
} cached_names[CACHED_NAMES];

/* Takes the result of an snprintf into `size` bytes, and leaves a note if the path did not fit. */
static bool path_fits(int length, size_t size) {
    if (length >= 0 && (size_t)length < size)
        return true;
    note_hidden(HIDDEN_BY_LONG_PATH);
    return false;
}

bool locate_read_link(const char *link, char target[PATH_MAX]) {
    ssize_t length = readlink(link, target, PATH_MAX - 1);
    if (length >= 0) {
        target[length] = '\0';
        return true;
    }
    if (errno == ENAMETOOLONG)
        note_hidden(HIDDEN_BY_LONG_PATH);
    else if (errno == EACCES)
        note_hidden(HIDDEN_BY_PROCESS);
    return false;
}

/* The kernel shows a lost name as "name (deleted)", and an O_TMPFILE as "#inode (deleted)". */
void locate_drop_deleted_suffix(struct place *place) {
    static const char SUFFIX[] = " (deleted)";
    size_t path_bytes = strlen(place->path);
    if (path_bytes <= strlen(SUFFIX))
        return;
    char *suffix = place->path + path_bytes - strlen(SUFFIX);
    if (strcmp(suffix, SUFFIX) != 0)
        return;

    char absolute[2 * PATH_MAX];
    struct stat named;
    root_make_absolute(place->path, absolute);
    if (lstat(absolute, &named) == 0 && named.st_ino == place->status.st_ino)
        return; /* The file really has such a name. */

    *suffix = '\0';
    char *slash = strrchr(place->path, '/');
    char *name = slash ? slash + 1 : place->path;
    if (*name == '#' && strtoull(name + 1, NULL, 10) == place->status.st_ino)
        strcpy(name, UNNAMED_FILE);
}

/* Sets `path` and `inside`, given an `access_path` that is a descriptor's link in /proc. */
static bool read_name(struct place *place) {
    if (!locate_read_link(place->access_path, place->path))
        return false;
    root_claim(place);
    if (place->inside)
        locate_drop_deleted_suffix(place);
    return true;
}

static bool name_open_file(struct place *place) {
    const struct stat *status = &place->status;
    struct cached_name *cached = &cached_names[status->st_ino % CACHED_NAMES];
    uint64_t names_changed = shared->names_changed;
    bool has_one_name = S_ISREG(status->st_mode) && status->st_nlink == 1;
    if (has_one_name && cached->inode == status->st_ino && cached->device == status->st_dev &&
        cached->names_changed == names_changed) {
        place->inside = cached->inside;
        place->volume = cached->volume;
        strcpy(place->path, cached->path);
        return true;
    }
    if (!read_name(place))
        return false;
    if (!place->inside && root_shares_device(status))
        outside_prefer_name_inside(place);
    if (has_one_name && strlen(place->path) < sizeof cached->path) {
        cached->device = status->st_dev;
        cached->inode = status->st_ino;
        cached->names_changed = names_changed;
        cached->inside = place->inside;
        cached->volume = place->volume;
        strcpy(cached->path, place->path);
    }
    return true;
}

/* Writes the digits at `end`, and returns their end. snprintf would cost a tenth of a write. */
static char *append_number(char *end, unsigned number) {
    if (number >= 10)
        end = append_number(end, number / 10);
    *end = '0' + number % 10;
    return end + 1;
}

bool locate_descriptor(pid_t tid, int fd, struct place *place) {
    char *end = stpcpy(place->access_path, "/proc/");
    end = append_number(end, tid);
    end = stpcpy(end, "/fd/");
    end = append_number(end, fd);
    *end = '\0';

    place->inside = false;
    place->volume = 0;
    place->parent = 0;
    place->path[0] = '\0';
    place->exists = peer_status(tid, fd, place->access_path, &place->status);
    if (!place_is_stored(place))
        return place->exists;
    return name_open_file(place);
}

bool locate_special_file(struct place *place) {
    return read_name(place);
}

/* Describes the existing file that the path leads to, through any symlinks. */
static bool describe_target(const char *path, int open_flags, struct place *place) {
    int fd = kernel_open(path, O_PATH | open_flags);
    if (fd < 0)
        return false;
    snprintf(place->access_path, sizeof place->access_path, "/proc/thread-self/fd/%d", fd);
    place->parent = 0;
    place->exists = fstat(fd, &place->status) == 0 && read_name(place);
    kernel_close(fd);
    strcpy(place->access_path, path);
    return place->exists;
}

/* Turns the path of a directory into that of its entry `name`. */
static bool append_name(struct place *place, const char *name) {
    if (place->inside && strcmp(place->path, ".") == 0)
        return path_fits(snprintf(place->path, PATH_MAX, "%s", name), PATH_MAX);
    size_t used = strcmp(place->path, "/") == 0 ? 0 : strlen(place->path);
    return path_fits(snprintf(place->path + used, PATH_MAX - used, "/%s", name), PATH_MAX - used);
}

/* Describes the last name of an absolute path, which may be a symlink, or may not exist yet. */
static bool describe_last_name(char *path, struct place *place) {
    assert(*path == '/');
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/'; end--)
        path[end - 1] = '\0';
    char *slash = strrchr(path, '/');
    const char *name = slash + 1;
    if (*name == '\0' || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return describe_target(path, 0, place);

    *slash = '\0';
    bool has_parent = describe_target(slash == path ? "/" : path, O_DIRECTORY, place);
    *slash = '/';
    if (!has_parent)
        return false;
    place->parent = place->inside ? file_id(&place->status) : 0;
    if (!append_name(place, name))
        return false;
    strcpy(place->access_path, path);
    place->exists = lstat(path, &place->status) == 0;
    /* In a further volume, the entry may be one of the user's own files, or another volume. */
    if (place->exists && place->volume &&
        root_mount_of(path, AT_SYMLINK_NOFOLLOW) != settings.volumes[place->volume].mount) {
        place->inside = false;
        place->volume = 0;
        place->parent = 0;
    }
    return true;
}

/* Replaces the absolute path of a symlink with that of its target. `link` is how this process reaches it. */
static bool follow_symlink(const char *link, char path[PATH_MAX]) {
    char target[PATH_MAX];
    if (!locate_read_link(link, target))
        return false;
    char *replaced = *target == '/' ? path : strrchr(path, '/') + 1;
    size_t room = path + PATH_MAX - replaced;
    return path_fits(snprintf(replaced, room, "%s", target), room);
}

bool locate_path(pid_t tid, int directory_fd, const char *path, bool follow, struct place *place) {
    char translated[PATH_MAX];
    if (*path == '\0') /* With AT_EMPTY_PATH, the call means the descriptor. */
        return directory_fd != AT_FDCWD && locate_descriptor(tid, directory_fd, place);
    if (!path_fits(translate_path(tid, directory_fd, path, follow, translated), sizeof translated))
        return false;
    if (follow && describe_target(translated, 0, place))
        return true;
    /* O_CREAT through a dangling symlink creates what the link names, so links are followed one by one. */
    for (int links = 0; links < MAX_SYMLINKS; links++) {
        if (!describe_last_name(translated, place))
            return false;
        if (!follow || !place->exists || !S_ISLNK(place->status.st_mode))
            return true;
        if (!follow_symlink(translated, translated))
            return false;
    }
    return false;
}

/* Opens the path as if `root_fd` were the root directory, and writes where it leads for any process. */
static bool resolve_in_root(int root_fd, const char *path, char absolute[PATH_MAX]) {
    struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
    /* The guard need not be shown a call that changes nothing. */
    int fd = KERNEL_CALL(openat2, with_seen_mark(root_fd), (uintptr_t)path, (uintptr_t)&how, sizeof how);
    if (fd < 0)
        return false;
    char link[40];
    snprintf(link, sizeof link, "/proc/thread-self/fd/%d", fd);
    bool is_resolved = locate_read_link(link, absolute);
    kernel_close(fd);
    return is_resolved;
}

static bool describe_last_name_in_root(int root_fd, char *path, struct place *place) {
    char absolute[PATH_MAX];
    char *slash = strrchr(path, '/');
    const char *name = strcmp(slash, "/..") == 0 ? "." : slash + 1;
    if (name == slash + 1)
        *slash = '\0';
    bool has_parent = resolve_in_root(root_fd, *path ? path : "/", absolute);
    *slash = '/';
    if (!has_parent)
        return false;
    size_t used = strlen(absolute);
    return path_fits(snprintf(absolute + used, PATH_MAX - used, "/%s", name), PATH_MAX - used) &&
           describe_last_name(absolute, place);
}

static bool follow_in_root(int root_fd, char path[PATH_MAX], bool follow, struct place *place) {
    for (int links = 0; links < MAX_SYMLINKS; links++) {
        if (!describe_last_name_in_root(root_fd, path, place))
            return false;
        if (!follow || !place->exists || !S_ISLNK(place->status.st_mode))
            return true;
        if (!follow_symlink(place->access_path, path))
            return false;
    }
    return false;
}

bool locate_path_in_root(pid_t tid, int directory_fd, const char *path, bool follow, struct place *place) {
    char buffer[PATH_MAX];
    translate_path(tid, directory_fd, ".", false, buffer);
    int root_fd = kernel_open(buffer, O_PATH);
    if (root_fd < 0)
        return false;
    bool is_found = path_fits(snprintf(buffer, sizeof buffer, "/%s", path), sizeof buffer) &&
                    follow_in_root(root_fd, buffer, follow, place);
    kernel_close(root_fd);
    return is_found;
}

bool locate_starts_in_directory(pid_t tid, int directory_fd) {
    char start[PATH_MAX];
    struct stat root, here, below = {0};
    translate_path(tid, directory_fd, ".", false, start);
    if (stat(root_path(0), &root) != 0)
        return false;
    int fd = kernel_open(start, O_PATH);
    bool is_found = false;
    while (fd >= 0 && fstat(fd, &here) == 0 && !is_same_file(&here, &below) && !is_found) {
        is_found = is_same_file(&here, &root);
        below = here;
        int parent_fd = KERNEL_CALL(openat, fd, (uintptr_t)"..", O_PATH | O_CLOEXEC);
        kernel_close(fd);
        fd = parent_fd;
    }
    if (fd >= 0)
        kernel_close(fd);
    return is_found;
}
