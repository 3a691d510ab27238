#include "locate.h"

#include "shared.h"
#include "trace.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_SYMLINKS 40
#define REMEMBERED_FILES 8

static char root[PATH_MAX];
static size_t root_length;
static dev_t root_device;

/* Reading a link in /proc costs more than the write that it is for. */
static _Thread_local struct remembered {
    dev_t device;
    ino_t inode;
    uint64_t names_changed;
    bool inside;
    char path[200];
} remembered[REMEMBERED_FILES];

void locate_init(const char *directory) {
    struct stat status;
    if (stat(directory, &status))
        err(1, "%s", directory);
    snprintf(root, sizeof root, "%s", directory);
    root_length = strlen(root);
    root_device = status.st_dev;
}

const char *locate_root(void) {
    return root;
}

bool locate_on_our_device(const struct stat *status) {
    return status->st_dev == root_device;
}

const char *locate_absolute(const char *path) {
    static char absolute[2 * PATH_MAX]; /* a client calls this with the turn */
    if (*path == '/')
        return path;
    snprintf(absolute, sizeof absolute, "%s/%s", root, path);
    return absolute;
}

bool locate_hidden(const char *why) {
    static const char *last;
    if (why != last)
        trace_note(OP_UNKNOWN, last = why, 0);
    return false;
}

static bool read_link(const char *link, char target[PATH_MAX]) {
    ssize_t length = readlink(link, target, PATH_MAX - 1);
    if (length < 0 && errno == ENAMETOOLONG)
        return locate_hidden("a call on a path longer than PATH_MAX");
    if (length < 0 && errno == EACCES)
        return locate_hidden(UNINSPECTABLE);
    if (length >= 0)
        target[length] = 0;
    return length >= 0;
}

static bool make_relative(char *path) {
    if (strncmp(path, root, root_length) || (path[root_length] && path[root_length] != '/'))
        return false;
    if (path[root_length])
        memmove(path, path + root_length + 1, strlen(path + root_length));
    else
        strcpy(path, ".");
    return true;
}

/* The kernel shows a lost name as "name (deleted)", and an O_TMPFILE as "#inode (deleted)". */
static void drop_deleted_mark(struct place *place) {
    static const char MARK[] = " (deleted)";
    size_t length = strlen(place->path), mark = sizeof MARK - 1;
    struct stat named;
    char absolute[2 * PATH_MAX];
    if (length <= mark || strcmp(place->path + length - mark, MARK))
        return;
    snprintf(absolute, sizeof absolute, "%s/%s", root, place->path);
    if (!lstat(absolute, &named) && named.st_ino == place->status.st_ino)
        return;
    place->path[length - mark] = 0;
    char *slash = strrchr(place->path, '/'), *name = slash ? slash + 1 : place->path;
    if (*name == '#' && strtoull(name + 1, NULL, 10) == place->status.st_ino)
        strcpy(name, "(unnamed)");
}

static bool name_handle(struct place *place) {
    if (!read_link(place->handle, place->path))
        return false;
    if ((place->inside = *place->path == '/' && make_relative(place->path)))
        drop_deleted_mark(place);
    return true;
}

static bool name_open_file(struct place *place) {
    const struct stat *status = &place->status;
    struct remembered *known = &remembered[status->st_ino % REMEMBERED_FILES];
    uint64_t names_changed = shared->names_changed;
    bool has_one_name = S_ISREG(status->st_mode) && status->st_nlink == 1;
    if (has_one_name && known->inode == status->st_ino && known->device == status->st_dev &&
        known->names_changed == names_changed) {
        place->inside = known->inside;
        strcpy(place->path, known->path);
        return true;
    }
    if (!name_handle(place))
        return false;
    for (size_t i = 0; !place->inside && i < shared->linked_count; i++)
        if (shared->linked[i].inode == status->st_ino && locate_on_our_device(status)) {
            strcpy(place->path, shared->linked[i].path);
            place->inside = true;
        }
    if (has_one_name && strlen(place->path) < sizeof known->path) {
        *known = (struct remembered){status->st_dev, status->st_ino, names_changed, place->inside, ""};
        strcpy(known->path, place->path);
    }
    return true;
}

/* snprintf would cost a tenth of a write. */
static char *append_number(char *end, unsigned number) {
    if (number >= 10)
        end = append_number(end, number / 10);
    *end = '0' + number % 10;
    return end + 1;
}

bool locate_descriptor(pid_t tid, int fd, struct place *place) {
    *append_number(stpcpy(append_number(stpcpy(place->handle, "/proc/"), tid), "/fd/"), fd) = 0;
    place->inside = false;
    place->parent = *place->path = 0;
    place->exists = peer_status(fd, place->handle, &place->status);
    return place->exists && (!is_stored(place) || name_open_file(place));
}

/* Spells the thread's path so that it means the same in this process. */
static bool respell(pid_t tid, int directory_fd, const char *path, char *spelled, size_t size) {
    static const char *const OWN[][2] = {
        {"/proc/self/", ""},     {"/proc/thread-self/", ""}, {"/dev/fd/", "fd/"},
        {"/dev/stdout", "fd/1"}, {"/dev/stderr", "fd/2"},
    };
    for (size_t i = 0; i < sizeof OWN / sizeof *OWN; i++)
        if (!strncmp(path, OWN[i][0], strlen(OWN[i][0])))
            return snprintf(spelled, size, "/proc/%d/%s%s", tid, OWN[i][1], path + strlen(OWN[i][0])) <
                   (int)size;
    if (*path == '/')
        return snprintf(spelled, size, "%s", path) < (int)size;
    if (directory_fd == AT_FDCWD)
        return snprintf(spelled, size, "/proc/%d/cwd/%s", tid, path) < (int)size;
    return snprintf(spelled, size, "/proc/%d/fd/%d/%s", tid, directory_fd, path) < (int)size;
}

static bool describe_path(const char *path, int open_flags, struct place *place) {
    int fd = open(path, O_PATH | O_CLOEXEC | open_flags);
    if (fd < 0)
        return false;
    snprintf(place->handle, sizeof place->handle, "/proc/self/fd/%d", fd);
    place->parent = 0;
    bool found = place->exists = !fstat(fd, &place->status) && name_handle(place);
    close(fd);
    strcpy(place->handle, path);
    return found;
}

/* The last name itself, which may not exist yet. */
static bool describe_name(char *path, struct place *place) {
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/'; end--)
        path[end - 1] = 0;
    char *slash = strrchr(path, '/'), *name = slash + 1;
    if (!*name || !strcmp(name, ".") || !strcmp(name, ".."))
        return describe_path(path, 0, place);
    *slash = 0;
    bool found = describe_path(slash == path ? "/" : path, O_DIRECTORY, place);
    *slash = '/';
    if (!found)
        return false;
    place->parent = place->inside ? place->status.st_ino : 0;
    bool at_top = !strcmp(place->path, place->inside ? "." : "/");
    size_t used = at_top ? 0 : strlen(place->path);
    const char *separator = at_top && place->inside ? "" : "/";
    if (snprintf(place->path + used, PATH_MAX - used, "%s%s", separator, name) >= (int)(PATH_MAX - used))
        return locate_hidden("a call on a path longer than PATH_MAX");
    strcpy(place->handle, path);
    place->exists = !lstat(path, &place->status);
    return true;
}

bool locate_path(pid_t tid, int directory_fd, const char *path, bool follow, struct place *place) {
    char spelled[PATH_MAX], target[PATH_MAX];
    if (!*path)
        return locate_descriptor(tid, directory_fd, place);
    if (!respell(tid, directory_fd, path, spelled, sizeof spelled))
        return locate_hidden("a call on a path longer than PATH_MAX");
    if (follow && describe_path(spelled, 0, place))
        return true;
    /* O_CREAT through a dangling symlink creates what the link names. */
    for (int links = 0; links < MAX_SYMLINKS && describe_name(spelled, place); links++) {
        if (!follow || !place->exists || !S_ISLNK(place->status.st_mode))
            return true;
        if (!read_link(spelled, target))
            return false;
        size_t kept = *target == '/' ? 0 : (size_t)(strrchr(spelled, '/') + 1 - spelled);
        if (snprintf(spelled + kept, sizeof spelled - kept, "%s", target) >= (int)(sizeof spelled - kept))
            return locate_hidden("a call on a path longer than PATH_MAX");
    }
    return false;
}

bool locate_mapping(pid_t tid, uint64_t address, uint64_t length, struct place *place,
                    struct mapped_range *range) {
    char name[96], line[PATH_MAX + 256], access[5];
    snprintf(name, sizeof name, "/proc/%d/maps", tid);
    FILE *maps = fopen(name, "re");
    uint64_t start, end, offset, inode, stop = address + block_ceiling(length);
    range->length = 0;
    while (maps && fgets(line, sizeof line, maps)) {
        if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64, &start, &end, access,
                   &offset, &inode) != 5 ||
            access[3] != 's' || end <= address || start >= stop)
            continue;
        uint64_t from = start > address ? start : address;
        if (!range->length) {
            snprintf(name, sizeof name, "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, tid, start, end);
            if (!read_link(name, place->path) || !make_relative(place->path))
                continue;
            place->inside = place->exists = true;
            place->parent = 0;
            place->status = (struct stat){.st_ino = inode, .st_mode = S_IFREG};
            drop_deleted_mark(place);
            snprintf(place->handle, sizeof place->handle, "%s/%s", root, place->path);
            range->offset = offset + (from - start);
        }
        if (inode == place->status.st_ino && offset + (from - start) == range->offset + range->length)
            range->length += smaller(end, stop) - from;
    }
    if (maps)
        fclose(maps);
    return range->length;
}
