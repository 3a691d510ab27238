/* Keeps the table of unflushed files in the shared memory. Its callers have the turn, or only read. */
#include "unflushed.h"

#include <string.h>

static bool is_followed(void) {
    return kind_is_in(OP_CLOSE, settings.looks);
}

static bool is_in_use(const struct unflushed *file) {
    return file->has_writes || file->has_error;
}

static struct unflushed *find(uint64_t inode) {
    for (unsigned i = 0; is_followed() && i < UNFLUSHED_FILES; i++)
        if (shared->unflushed[i].inode == inode && is_in_use(&shared->unflushed[i]))
            return &shared->unflushed[i];
    return NULL;
}

/* In a full table a file gives up its entry. Its close is then no operation, and the report warns of that. */
static struct unflushed *add(uint64_t inode) {
    struct unflushed *entry = &shared->unflushed[inode % UNFLUSHED_FILES];
    for (unsigned i = 0; is_in_use(entry) && i < UNFLUSHED_FILES; i++)
        if (!is_in_use(&shared->unflushed[i]))
            entry = &shared->unflushed[i];
    *entry = (struct unflushed){.inode = inode};
    return entry;
}

struct unflushed *unflushed_with_writes(uint64_t inode) {
    struct unflushed *file = find(inode);
    return file && file->has_writes ? file : NULL;
}

struct unflushed *unflushed_note_write(const struct op *write, uint64_t size_before) {
    if (!is_followed() || (write->record.flags & (FLAG_SYNCED | FLAG_DIRECT)))
        return NULL;
    struct unflushed *file = find(write->record.inode);
    if (!file)
        file = add(write->record.inode);
    if (!file->has_writes) {
        file->has_writes = true;
        file->flushed_size = size_before;
        file->undo_end = 0;
    }
    return file;
}

static bool flushes(const struct record *record) {
    if (record->kind == OP_WRITE)
        return record->flags & (FLAG_SYNCED | FLAG_DIRECT);
    if (record->kind == OP_OPEN)
        return record->flags & FLAG_WRITABLE;
    return kind_is_in(record->kind, KINDS_THAT_SYNC | KINDS_THAT_CHANGE_CONTENT | KIND_BIT(OP_CLOSE));
}

void unflushed_account(const struct op *op) {
    const struct record *record = &op->record;
    for (unsigned i = 0; is_followed() && i < UNFLUSHED_FILES; i++) {
        struct unflushed *file = &shared->unflushed[i];
        bool is_same_file = file->inode == record->inode;
        if (is_same_file && record->kind == OP_CREATE) /* The number of a removed file is used again. */
            *file = (struct unflushed){0};
        else if (record->kind == OP_SYNC || (is_same_file && flushes(record)))
            file->has_writes = false;
    }
}

bool unflushed_take_error(uint64_t inode) {
    struct unflushed *file = find(inode);
    if (!file || !file->has_error)
        return false;
    file->has_error = false;
    return true;
}

void unflushed_forget_all(void) {
    memset(shared->unflushed, 0, sizeof shared->unflushed);
}
