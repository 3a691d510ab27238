/* Keeps a digest of each block of each mapped file. A block whose digest has changed, though no operation
 * accounts for that, was stored to. */
#include "stores.h"

#include "../common/root.h"
#include "../common/shared.h"
#include "../common/trace.h"
#include "fatal.h"
#include "injection.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHUNK_BLOCKS 64 /* This many blocks are read at a time. */
#define BLOCK_WORDS (BLOCK_BYTES / sizeof(uint64_t))
/* To place a store among writes, all the mapped files must be compared before each write. That is always done
 * for this many blocks. For more, it is done until the second number has been compared in all. */
#define FEW_BLOCKS 64
#define BLOCKS_BEFORE_WRITES (1 << 20)
#define DIGEST_LANES 4 /* The processor works on independent lanes side by side. */

struct watched_file {
    struct watched_file *next;
    int fd;
    uint64_t inode;
    unsigned volume;
    bool was_passed_over;      /* A write has been recorded since the file was last compared. */
    blkcnt_t allocated_blocks; /* If this grows between operations, a store has filled a hole. */
    uint64_t block_count;
    uint64_t *digests; /* The digest of a block of zeros is 0, so that holes cost no memory. */
    char path[PATH_MAX];
};

/* The purpose of a comparison says what becomes of the blocks that have changed. */
enum purpose {
    ONLY_REMEMBER,
    RECORD,
    RECORD_AND_APPLY_RULES,
};

struct comparison {
    struct watched_file *file;
    enum purpose purpose;
    bool has_filled_hole;
    bool has_found_store;
    int64_t time_ns;
};

static struct watched_file *watched_files;

static uint64_t digest_block(const uint64_t words[BLOCK_WORDS]) {
    uint64_t lanes[DIGEST_LANES] = {0};
    for (size_t i = 0; i < BLOCK_WORDS; i++) {
        uint64_t mixed = (lanes[i % DIGEST_LANES] ^ words[i]) * 0x9e3779b97f4a7c15;
        lanes[i % DIGEST_LANES] = mixed ^ (mixed >> 29);
    }
    uint64_t digest = 0;
    for (size_t i = 0; i < DIGEST_LANES; i++)
        digest = (digest ^ (digest >> 31)) * 0xbf58476d1ce4e5b9 + lanes[i];
    return digest;
}

static void note_uncertain_order(void) {
    static bool is_noted;
    if (!is_noted)
        trace_note(OP_CAVEAT,
                   "the mapped files are too large to be compared before every write, so some stores are "
                   "recorded after writes that they may have come before.",
                   0);
    is_noted = true;
}

/* All the blocks that one comparison finds are one fault point, which the first of them stands for. */
static void record_store(struct comparison *comparison, uint64_t block, const void *data, size_t count) {
    static struct op op;
    const struct watched_file *file = comparison->file;
    op.record = (struct record){.kind = OP_STORE,
                                .flags = path_is_ignored(file->path) ? FLAG_IGNORED : 0,
                                .volume = file->volume,
                                .inode = file->inode,
                                .offset = block * BLOCK_BYTES,
                                .length = count,
                                .time_ns = comparison->time_ns};
    strcpy(op.path, file->path);
    if (file->was_passed_over)
        note_uncertain_order();
    if (comparison->has_filled_hole)
        op.record.flags |= FLAG_NEEDS_SPACE;
    if (comparison->purpose == RECORD_AND_APPLY_RULES && !comparison->has_found_store)
        injection_apply_to_store(&op);
    else
        op.record.flags |= FLAG_IMPLIED;
    comparison->has_found_store = true;
    trace_append(&op, data, count);
}

static void compare_chunk(struct comparison *comparison, uint64_t first_block, uint64_t block_count) {
    static uint64_t chunk[CHUNK_BLOCKS][BLOCK_WORDS];
    struct watched_file *file = comparison->file;
    assert(block_count <= CHUNK_BLOCKS && first_block + block_count <= file->block_count);
    ssize_t result = pread(file->fd, chunk, block_count * BLOCK_BYTES, first_block * BLOCK_BYTES);
    if (result <= 0)
        return;
    size_t read_bytes = result;
    memset((char *)chunk + read_bytes, 0, block_ceiling(read_bytes) - read_bytes);
    for (uint64_t i = 0; i * BLOCK_BYTES < read_bytes; i++) {
        uint64_t block = first_block + i;
        uint64_t digest = digest_block(chunk[i]);
        if (digest != file->digests[block] && comparison->purpose != ONLY_REMEMBER)
            record_store(comparison, block, chunk[i], smaller(BLOCK_BYTES, read_bytes - i * BLOCK_BYTES));
        file->digests[block] = digest;
    }
}

/* Makes the array of digests as long as the file now is. */
static void resize_digests(struct watched_file *file) {
    off_t size = lseek(file->fd, 0, SEEK_END);
    uint64_t block_count = size > 0 ? block_ceiling(size) / BLOCK_BYTES : 0;
    if (block_count > file->block_count) {
        /* Pages from calloc take no memory until they are written to, so zeros are not copied. */
        uint64_t *grown = calloc(block_count, sizeof *grown);
        if (!grown)
            fatal(errno, "cannot watch the mapped file %s", file->path);
        for (uint64_t i = 0; i < file->block_count; i++)
            if (file->digests[i])
                grown[i] = file->digests[i];
        free(file->digests);
        file->digests = grown;
    }
    file->block_count = block_count;
}

/* Brings `allocated_blocks` up to date, and says whether it has grown. */
static bool update_allocation(struct watched_file *file, int64_t *time_ns) {
    struct stat status;
    if (fstat(file->fd, &status) != 0)
        return false;
    *time_ns = modification_time_ns(&status);
    bool has_grown = status.st_blocks > file->allocated_blocks;
    file->allocated_blocks = status.st_blocks;
    return has_grown;
}

/* Compares the blocks that overlap a range of bytes, and skips the holes. */
static void compare(struct watched_file *file, uint64_t from, uint64_t to, enum purpose purpose) {
    struct comparison comparison = {.file = file, .purpose = purpose};
    comparison.has_filled_hole = update_allocation(file, &comparison.time_ns);
    resize_digests(file);
    to = smaller(to, file->block_count * BLOCK_BYTES);
    from = block_floor(from); /* An append starts at the end of the file, where SEEK_DATA finds nothing. */
    while (from < to) {
        off_t data_start = lseek(file->fd, from, SEEK_DATA);
        if (data_start < 0)
            return;
        off_t data_end = lseek(file->fd, data_start, SEEK_HOLE);
        if (data_end < 0)
            return;
        uint64_t end_block = block_ceiling(smaller(data_end, to)) / BLOCK_BYTES;
        for (uint64_t block = data_start / BLOCK_BYTES; block < end_block; block += CHUNK_BLOCKS)
            compare_chunk(&comparison, block, smaller(CHUNK_BLOCKS, end_block - block));
        from = block_ceiling(data_end);
    }
}

static struct watched_file *find_watched(uint64_t inode) {
    struct watched_file *file = watched_files;
    while (file && file->inode != inode)
        file = file->next;
    return file;
}

/* Returns a descriptor, or -1. The path may come from a damaged request, and a FIFO must not block us. */
static int open_regular_file(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return -1;
    return open(path, O_RDONLY | O_CLOEXEC);
}

void mappings_watch(const struct place *place) {
    if (find_watched(place->status.st_ino))
        return;
    int fd = open_regular_file(place->access_path);
    if (fd < 0) {
        trace_note(OP_UNKNOWN, "stores to a mapped file that can't be read (let its owner read it)", 0);
        return;
    }
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM); /* Read-ahead would make holes look like data. */
    struct watched_file *file = calloc(1, sizeof *file);
    if (!file)
        fatal(errno, "cannot watch the mapped file %s", place->path);
    file->fd = fd;
    file->inode = place->status.st_ino;
    file->volume = place->volume;
    strcpy(file->path, place->path);
    file->next = watched_files;
    watched_files = file;
    shared->watches_mappings = true;
    compare(file, 0, UINT64_MAX, ONLY_REMEMBER);
}

void mappings_account(const struct op *op) {
    const struct record *record = &op->record;
    struct watched_file *file = find_watched(record->inode);
    if (!file)
        return;
    int64_t time_ns;
    update_allocation(file, &time_ns);
    if (record->kind == OP_RENAME && record->parent)
        strcpy(file->path, op->path);
    else if (record->kind == OP_TRUNCATE) /* The length is the new size, and only the last block changes. */
        compare(file, block_floor(record->length), record->length, ONLY_REMEMBER);
    else if (record->kind == OP_WRITE || (record->flags & FLAG_ZERO))
        compare(file, record->offset, record->offset + record->length, ONLY_REMEMBER);
}

/* A file without a name can get one again only if it was made with O_TMPFILE. */
static bool is_removed_for_good(const struct watched_file *file) {
    struct stat status;
    return fstat(file->fd, &status) == 0 && status.st_nlink == 0 && !strstr(file->path, UNNAMED_FILE);
}

static bool can_afford_to_compare(const struct watched_file *file) {
    static uint64_t spent_blocks;
    uint64_t block_count = smaller(file->block_count, file->allocated_blocks / (BLOCK_BYTES / 512));
    if (block_count <= FEW_BLOCKS)
        return true;
    spent_blocks += block_count;
    return spent_blocks <= BLOCKS_BEFORE_WRITES;
}

static void look_for_stores(const struct op *next, enum purpose purpose) {
    struct watched_file **link = &watched_files;
    while (*link) {
        struct watched_file *file = *link;
        bool compares_all = !next || next->record.kind != OP_WRITE || can_afford_to_compare(file);
        if (compares_all)
            compare(file, 0, UINT64_MAX, purpose);
        else if (next->record.inode == file->inode)
            compare(file, next->record.offset, next->record.offset + next->record.length, purpose);
        file->was_passed_over = !compares_all;

        if (is_removed_for_good(file)) {
            *link = file->next;
            close(file->fd);
            free(file->digests);
            free(file);
        } else {
            link = &file->next;
        }
    }
}

void stores_catch_up(const struct op *next) {
    look_for_stores(next, RECORD_AND_APPLY_RULES);
}

void stores_record_rest(void) {
    look_for_stores(NULL, RECORD);
}

uint64_t stores_digest_file(const char *path) {
    static uint64_t block[BLOCK_WORDS];
    uint64_t digest = 0;
    int fd = open_regular_file(path);
    if (fd < 0)
        return digest;
    for (ssize_t count; (count = read(fd, block, sizeof block)) > 0;) {
        memset((char *)block + count, 0, sizeof block - count);
        digest = digest * 0x9e3779b97f4a7c15 + digest_block(block);
    }
    close(fd);
    return digest;
}
