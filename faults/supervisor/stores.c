#include "../common/mappings.h"

#include "../common/shared.h"
#include "../common/trace.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHUNK_BLOCKS 64

static struct watched {
    struct watched *next;
    int fd;
    uint64_t inode, block_count;
    blkcnt_t allocated; /* if it grows between calls, a store has filled a hole */
    uint64_t *digests;  /* of each block; 0 for zeros, so that holes cost nothing */
    char path[PATH_MAX];
} *watched;

struct scan {
    bool records, judged, filled_hole;
    void (*judge)(struct op *);
};

static uint64_t digest(const uint64_t *words) {
    uint64_t lanes[4] = {0}, sum = 0;
    for (size_t i = 0; i < BLOCK_BYTES / sizeof *words; i++) {
        uint64_t mixed = (lanes[i % 4] ^ words[i]) * 0x9e3779b97f4a7c15;
        lanes[i % 4] = mixed ^ mixed >> 29;
    }
    for (size_t i = 0; i < 4; i++)
        sum = (sum ^ sum >> 31) * 0xbf58476d1ce4e5b9 + lanes[i];
    return sum;
}

static void record_store(struct watched *file, uint64_t block, const void *data, size_t count,
                         struct scan *scan) {
    static struct op op;
    op.is = (struct record){
        .kind = OP_STORE, .inode = file->inode, .offset = block * BLOCK_BYTES, .length = count};
    strcpy(op.path, file->path);
    if (scan->filled_hole)
        op.is.flags |= FLAG_NEEDS_SPACE;
    if (scan->judged || !scan->judge)
        op.is.flags |= FLAG_IMPLIED;
    else
        scan->judge(&op);
    scan->judged = true;
    trace_append(&op, data, count);
}

static void compare_chunk(struct watched *file, uint64_t first, uint64_t count, struct scan *scan) {
    static uint64_t chunk[CHUNK_BLOCKS][BLOCK_BYTES / sizeof(uint64_t)];
    ssize_t got = pread(file->fd, chunk, count * BLOCK_BYTES, first * BLOCK_BYTES);
    if (got <= 0)
        return;
    memset((char *)chunk + got, 0, block_ceiling(got) - got);
    for (uint64_t i = 0; i * BLOCK_BYTES < (uint64_t)got; i++) {
        uint64_t now = digest(chunk[i]);
        if (now != file->digests[first + i] && scan->records)
            record_store(file, first + i, chunk[i], smaller(BLOCK_BYTES, got - i * BLOCK_BYTES), scan);
        file->digests[first + i] = now;
    }
}

static void fit_digests(struct watched *file) {
    uint64_t count = block_ceiling(lseek(file->fd, 0, SEEK_END)) / BLOCK_BYTES;
    if (count > file->block_count) {
        uint64_t *grown = calloc(count, sizeof *grown); /* untouched pages stay free */
        if (!grown)
            err(1, "cannot watch the mapped file %s", file->path);
        for (uint64_t i = 0; i < file->block_count; i++)
            if (file->digests[i])
                grown[i] = file->digests[i];
        free(file->digests);
        file->digests = grown;
    }
    file->block_count = count;
}

static bool has_grown(struct watched *file) {
    struct stat status;
    blkcnt_t before = file->allocated;
    file->allocated = fstat(file->fd, &status) ? before : status.st_blocks;
    return file->allocated > before;
}

static void compare(struct watched *file, uint64_t from, uint64_t to, struct scan scan) {
    scan.filled_hole = has_grown(file);
    fit_digests(file);
    to = smaller(to, file->block_count * BLOCK_BYTES);
    from -= from % BLOCK_BYTES; /* an append starts at the end of the file, where no data is found */
    while (from < to) {
        off_t data = lseek(file->fd, from, SEEK_DATA),
              hole = data < 0 ? -1 : lseek(file->fd, data, SEEK_HOLE);
        if (hole < 0)
            return;
        uint64_t end = block_ceiling(smaller(hole, to)) / BLOCK_BYTES;
        for (uint64_t block = data / BLOCK_BYTES; block < end; block += CHUNK_BLOCKS)
            compare_chunk(file, block, smaller(CHUNK_BLOCKS, end - block), &scan);
        from = block_ceiling(hole);
    }
}

static struct watched *find(uint64_t inode) {
    struct watched *file = watched;
    while (file && file->inode != inode)
        file = file->next;
    return file;
}

void mappings_watch(const struct place *place) {
    if (find(place->status.st_ino))
        return;
    struct watched *file = calloc(1, sizeof *file);
    if (!file || (file->fd = open(place->handle, O_RDONLY | O_CLOEXEC)) < 0) {
        trace_note(OP_UNKNOWN, "stores to a mapped file that cannot be read", 0);
        free(file);
        return;
    }
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_RANDOM); /* read-ahead would make holes look like data */
    file->inode = place->status.st_ino;
    strcpy(file->path, place->path);
    file->next = watched;
    watched = file;
    shared->watches_mappings = true;
    compare(file, 0, UINT64_MAX, (struct scan){0});
}

void mappings_scan(const struct op *next, void (*judge)(struct op *)) {
    struct scan scan = {.records = true, .judge = judge};
    for (struct watched **link = &watched, *file; (file = *link);) {
        struct stat status;
        if (!next || next->is.kind != OP_WRITE)
            compare(file, 0, UINT64_MAX, scan);
        else if (next->is.inode == file->inode)
            compare(file, next->is.offset, next->is.offset + next->is.length, scan);
        if (fstat(file->fd, &status) || status.st_nlink || strstr(file->path, "(unnamed)")) {
            link = &file->next;
            continue;
        }
        *link = file->next; /* a removed file can't get a name again */
        close(file->fd);
        free(file->digests);
        free(file);
    }
}

void mappings_account(const struct op *op) {
    struct watched *file = find(op->is.inode);
    if (!file)
        return;
    has_grown(file);
    uint64_t from = op->is.offset, to = from + op->is.length;
    if (op->is.kind == OP_RENAME && *op->path != '/')
        strcpy(file->path, op->path);
    else if (op->is.kind == OP_TRUNCATE)
        compare(file, op->is.length - op->is.length % BLOCK_BYTES, op->is.length, (struct scan){0});
    else if (op->is.kind == OP_WRITE || op->is.flags & FLAG_ZERO)
        compare(file, from, to, (struct scan){0});
}
