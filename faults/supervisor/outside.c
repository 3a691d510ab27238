/* Remembers how much of each temporary file is on disk, for the moment at which it is moved in, and which
 * files have a name on both sides. It is told by the decoder in the tracer, and by service.c for the clients.
 */
#include "../common/outside.h"

#include "../common/shared.h"
#include "fatal.h"
#include "stores.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define CLEAN UINT64_MAX

struct known_file {
    uint64_t inode;
    /* All that is unsynced lies in this range, unless the file is mapped. It starts at CLEAN if nothing is.
     */
    uint64_t dirty_start, dirty_end;
    uint64_t last_write;    /* A sync covers the file if its ticket is later than this. */
    bool is_mapped;         /* Stores may change it unseen. */
    uint64_t synced_digest; /* A mapped file had this content when it was last synced. */
    char *path_inside;      /* This is NULL unless it is linked there. */
};

static void *known_files; /* This is the root of a tsearch() tree. */
static struct timespec all_synced_at;
static uint64_t all_synced_ticket;

static int compare_inodes(const void *a, const void *b) {
    uint64_t one = ((const struct known_file *)a)->inode, other = ((const struct known_file *)b)->inode;
    return (one > other) - (one < other);
}

static struct known_file *find(const struct stat *file) {
    struct known_file **found =
        tfind(&(struct known_file){.inode = file->st_ino}, &known_files, compare_inodes);
    return found ? *found : NULL;
}

/* A file that was not seen to change outside may have been changed inside, or by another run. */
static bool is_older_than_last_sync_of_all(const struct stat *file) {
    if (file->st_ctim.tv_sec != all_synced_at.tv_sec)
        return file->st_ctim.tv_sec < all_synced_at.tv_sec;
    return file->st_ctim.tv_nsec < all_synced_at.tv_nsec;
}

static struct known_file *find_or_add(const struct stat *file) {
    struct known_file *known = find(file);
    if (known)
        return known;
    known = calloc(1, sizeof *known);
    if (known)
        known->inode = file->st_ino;
    if (!known || !tsearch(known, &known_files, compare_inodes))
        fatal(errno, "cannot remember a temporary file");
    known->dirty_start = is_older_than_last_sync_of_all(file) ? CLEAN : 0;
    known->dirty_end = file->st_size;
    known->last_write = all_synced_ticket;
    return known;
}

static void make_clean(struct known_file *known) {
    known->dirty_start = CLEAN;
    known->dirty_end = 0;
}

static void add_dirt(struct known_file *known, uint64_t start, uint64_t end) {
    if (known->last_write < all_synced_ticket)
        make_clean(known);
    known->dirty_start = smaller(known->dirty_start, start);
    known->dirty_end = larger(known->dirty_end, end);
    known->last_write = ++shared->tickets;
}

/* A sync of a range counts only if it covers the start of what is unsynced. */
static void clean_range(struct known_file *known, uint64_t start, uint64_t end) {
    if (block_floor(start) > known->dirty_start)
        return;
    known->dirty_start = larger(known->dirty_start, end);
    if (known->dirty_start >= known->dirty_end)
        make_clean(known);
}

static void note_sync(struct known_file *known, const struct record *sync, const struct place *file) {
    bool is_whole =
        sync->kind != OP_MSYNC || (sync->offset == 0 && sync->length >= (uint64_t)file->status.st_size);
    if (sync->ticket < known->last_write)
        return;
    if (!is_whole) {
        clean_range(known, sync->offset, sync->offset + sync->length);
        return;
    }
    make_clean(known);
    if (known->is_mapped)
        known->synced_digest = stores_digest_file(file->access_path);
}

void outside_note(const struct record *record, const struct place *file) {
    struct known_file *known = find_or_add(&file->status);
    uint64_t size = file->status.st_size, end = record->offset + record->length;
    if (size == 0) /* It may be a new file that has the inode of an old one. */
        make_clean(known);
    if (kind_is_in(record->kind, KINDS_THAT_SYNC)) {
        note_sync(known, record, file);
    } else if (record->kind == OP_STORE) {
        if (!known->is_mapped)
            known->synced_digest = stores_digest_file(file->access_path);
        known->is_mapped = true;
    } else if (record->kind == OP_TRUNCATE) {
        if (record->length > size)
            add_dirt(known, size, record->length);
    } else if (record->flags & FLAG_SYNCED) {
        clean_range(known, record->offset, end);
    } else if (record->kind == OP_WRITE || (record->flags & FLAG_ZERO)) {
        add_dirt(known, smaller(record->offset, size), end);
    } else if (end > size && !(record->flags & FLAG_KEEP_SIZE)) {
        add_dirt(known, size, end);
    }
}

void outside_all_synced(void) {
    clock_gettime(CLOCK_REALTIME_COARSE, &all_synced_at); /* The kernel stamps files with this clock. */
    all_synced_ticket = ++shared->tickets;
}

uint64_t outside_durable_bytes(const struct place *file) {
    const struct known_file *known = find(&file->status);
    if (!known)
        return is_older_than_last_sync_of_all(&file->status) ? UINT64_MAX : 0;
    if (known->is_mapped && known->synced_digest != stores_digest_file(file->access_path))
        return 0;
    return known->last_write < all_synced_ticket ? UINT64_MAX : known->dirty_start;
}

/* The descriptor stays open for good, which keeps the inode number from being given to another file. */
static void pin_inode(const char *path) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if ((rlim_t)fd > limit.rlim_max / 2) /* We need some descriptors for other things. */
        close(fd);
}

void outside_crossed(enum op_kind kind, const struct place *inside) {
    struct known_file *known = find_or_add(&inside->status);
    if (known->is_mapped)
        mappings_watch(inside);
    /* If it ever leaves again, what was done to it inside is not known here. */
    add_dirt(known, 0, UINT64_MAX);
    if (kind != OP_LINK)
        return;
    pin_inode(inside->access_path);
    free(known->path_inside);
    known->path_inside = strdup(inside->path);
    shared->has_crossed = true;
}

void outside_prefer_name_inside(struct place *file) {
    const struct known_file *known = find(&file->status);
    file->inside = known && known->path_inside;
    if (file->inside)
        strcpy(file->path, known->path_inside);
}
