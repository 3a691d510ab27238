/* common/outside.h for the supervisor, which remembers what was changed, linked and synced outside the
 * directory. It is told by the decoder in the tracer, and by service.c for the clients. */
#include "../common/outside.h"

#include "../common/root.h"
#include "../common/shared.h"
#include "../common/trace.h"

#include <err.h>
#include <fcntl.h>
#include <search.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A file whose sync has been forgotten counts as unsynced, which can only add crash states. */
#define REMEMBERED_SYNCS 1024

static void *changed_paths;   /* This is the root of a tsearch() tree. */
static unsigned linked_count; /* The clients have a copy of this in the shared memory. */
static struct stat synced_files[REMEMBERED_SYNCS];
static size_t sync_count;
static struct timespec all_synced_at;

static int compare_paths(const void *a, const void *b) {
    return strcmp(a, b);
}

void outside_changed(const char *path) {
    if (*path != '/' || tfind(path, &changed_paths, compare_paths))
        return;
    char *copy = strdup(path);
    if (!copy || !tsearch(copy, &changed_paths, compare_paths))
        err(1, "cannot remember the path %s", path);
    trace_note(OP_OUTSIDE, path, 0);
}

void outside_linked(const char *path) {
    char absolute[2 * PATH_MAX];
    struct stat status;
    assert(strlen(path) < PATH_MAX);
    if (linked_count == MAX_LINKED_FILES)
        return; /* A write that is missed for this reason is noticed when the trace is replayed. */
    root_make_absolute(path, absolute);
    /* The descriptor stays open for good, which keeps the inode number from being given to another file. */
    int fd = open(absolute, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return;
    if (fstat(fd, &status) != 0) {
        close(fd);
        return;
    }
    struct linked_file *file = &shared->linked[linked_count];
    file->inode = status.st_ino;
    strcpy(file->path, path);
    linked_count++;
    shared->linked_count = linked_count;
}

void outside_synced(const struct stat *file) {
    synced_files[sync_count % REMEMBERED_SYNCS] = *file;
    sync_count++;
}

void outside_all_synced(void) {
    clock_gettime(CLOCK_REALTIME_COARSE, &all_synced_at); /* The kernel stamps files with this clock. */
}

static bool is_earlier(struct timespec a, struct timespec b) {
    if (a.tv_sec != b.tv_sec)
        return a.tv_sec < b.tv_sec;
    return a.tv_nsec < b.tv_nsec;
}

static bool is_unchanged_since(const struct stat *file, const struct stat *at_sync) {
    return at_sync->st_dev == file->st_dev && at_sync->st_ino == file->st_ino &&
           at_sync->st_size == file->st_size && !is_earlier(at_sync->st_ctim, file->st_mtim);
}

bool outside_is_durable(const struct stat *file) {
    for (size_t i = 0; i < smaller(sync_count, REMEMBERED_SYNCS); i++)
        if (is_unchanged_since(file, &synced_files[i]))
            return true;
    return is_earlier(file->st_ctim, all_synced_at);
}
