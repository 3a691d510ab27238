#include "../common/outside.h"

#include "../common/shared.h"
#include "../common/trace.h"

#include <fcntl.h>
#include <search.h>
#include <string.h>
#include <time.h>

#define REMEMBERED_SYNCS 1024

static void *changed_paths;
static struct stat synced[REMEMBERED_SYNCS];
static size_t sync_count;
static struct timespec all_synced_at;

static int compare_paths(const void *a, const void *b) {
    return strcmp(a, b);
}

void outside_changed(const char *path) {
    if (*path != '/' || tfind(path, &changed_paths, compare_paths))
        return;
    tsearch(strdup(path), &changed_paths, compare_paths);
    trace_note(OP_OUTSIDE, path, 0);
}

void outside_linked(const char *path) {
    struct stat status;
    /* Never closed: that keeps the inode number from being reused. Past the limit, replay notices. */
    int pin =
        shared->linked_count < MAX_LINKED ? open(locate_absolute(path), O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
    if (pin >= 0 && !fstat(pin, &status)) {
        shared->linked[shared->linked_count].inode = status.st_ino;
        strcpy(shared->linked[shared->linked_count].path, path);
        shared->linked_count++;
    }
}

void outside_synced(const struct stat *file) {
    synced[sync_count++ % REMEMBERED_SYNCS] = *file;
}

void outside_all_synced(void) {
    clock_gettime(CLOCK_REALTIME_COARSE, &all_synced_at); /* the clock that stamps files */
}

static bool earlier(struct timespec a, struct timespec b) {
    return a.tv_sec != b.tv_sec ? a.tv_sec < b.tv_sec : a.tv_nsec < b.tv_nsec;
}

bool outside_is_durable(const struct stat *file) {
    for (size_t i = 0; i < smaller(sync_count, REMEMBERED_SYNCS); i++)
        if (synced[i].st_dev == file->st_dev && synced[i].st_ino == file->st_ino &&
            synced[i].st_size == file->st_size && !earlier(synced[i].st_ctim, file->st_mtim))
            return true;
    return earlier(file->st_ctim, all_synced_at);
}
