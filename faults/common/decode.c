/* Has the function for the call's kind fill in the operation, and then asks whether its file is inside. */
#include "decode.h"

#include "decode_kinds.h"
#include "locate.h"
#include "mappings.h"
#include "operands.h"
#include "outside.h"
#include "root.h"
#include "shared.h"
#include "trace.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

/* syncfs is recorded as an operation on the root of its volume. So is sync, without an inode. */
static bool decode_sync_all(struct invocation *invocation) {
    struct place *place = &invocation->place;
    unsigned volume = 0;
    if (invocation->call->fd) {
        if (!find_operand(invocation, false) || !(place->inside || root_shares_device(&place->status)))
            return false;
        volume = place->volume;
    }
    if (volume == 0)
        outside_all_synced();
    bool is_found = locate_path(settings.supervisor_pid, AT_FDCWD, root_path(volume), true, place);
    place->exists = invocation->call->fd != 0;
    return is_found;
}

static bool decode_by_kind(struct invocation *invocation) {
    const struct call *call = invocation->call;
    switch (call->kind) {
    case OP_OPEN:
        return decode_open(invocation);
    case OP_CREATE:
        return call->shape == PLAIN ? decode_new_name(invocation) : decode_open(invocation);
    case OP_MKDIR:
    case OP_SYMLINK:
        return decode_new_name(invocation);
    case OP_LINK:
        return decode_link(invocation);
    case OP_RENAME:
        return decode_rename(invocation);
    case OP_UNLINK:
        return decode_removal(invocation);
    case OP_CHMOD:
    case OP_CHOWN:
    case OP_SETXATTR:
    case OP_UTIME:
        return decode_attributes(invocation);
    case OP_WRITE:
        return decode_write(invocation);
    case OP_READ:
        return decode_read(invocation);
    case OP_CLOSE:
        return decode_close(invocation);
    case OP_FALLOCATE:
        return decode_fallocate(invocation);
    case OP_MSYNC:
        return decode_range_sync(invocation);
    case OP_SYNC:
        return decode_sync_all(invocation);
    default: /* The other calls need nothing but their file. */
        return find_operand(invocation, call->follows) && place_is_stored(&invocation->place);
    }
}

static bool may_be_moved_in(const struct place *file) {
    return settings.recording && place_is_regular_file(file) && root_shares_device(&file->status);
}

/* Says whether stores to the file at `place` count from now on. */
static bool note_writable_mapping(const struct place *file) {
    if (!file->inside && may_be_moved_in(file))
        outside_note(&(struct record){.kind = OP_STORE}, file);
    return file->inside;
}

/* An mprotect may cover several files. The last is left in `place`, and the caller hears of that alone. */
static bool makes_files_writable(struct invocation *invocation) {
    uint64_t address = argument(invocation, invocation->call->buffer);
    uint64_t end_address = address + invocation->op.record.length;
    bool has_found = false;
    for (struct file_range range; address < end_address; address = range.end_address) {
        if (!locate_mapping(invocation->tid, address, end_address - address, &invocation->source, &range))
            break;
        if (!note_writable_mapping(&invocation->source))
            continue;
        if (has_found)
            mappings_watch(&invocation->place);
        invocation->place = invocation->source;
        has_found = true;
    }
    return has_found;
}

/* Says whether an mmap or mprotect lets stores reach a file inside. */
static bool makes_writable_mapping(struct invocation *invocation) {
    /* Programs call mprotect often, and it can matter only after a read-only mapping of such a file. */
    static bool has_read_only_mapping;
    const struct place *place = &invocation->place;
    if (invocation->call->shape == PROTECTS)
        return has_read_only_mapping && makes_files_writable(invocation);
    if (!find_operand(invocation, false) || !place_is_regular_file(place))
        return false;
    if (call_flags(invocation) & PROT_WRITE)
        return note_writable_mapping(place);
    if (place->inside)
        has_read_only_mapping = true;
    return false;
}

static enum relevance follow_outside(struct invocation *invocation) {
    struct record *record = &invocation->op.record;
    if (!may_be_moved_in(&invocation->place))
        return IRRELEVANT;
    invocation->may_be_moved_in = kind_is_in(record->kind, KINDS_THAT_SYNC | KINDS_THAT_CHANGE_CONTENT);
    if (kind_is_in(record->kind, KINDS_THAT_SYNC)) {
        record->ticket = ++shared->tickets;
        return SYNCS_OUTSIDE;
    }
    if (kind_is_in(record->kind, KINDS_THAT_CHANGE_CONTENT))
        outside_note(record, &invocation->place);
    return IRRELEVANT;
}

static void reset(struct invocation *invocation) {
    const struct call *call = invocation->call;
    invocation->op.record = (struct record){.kind = call->kind, .length = argument(invocation, call->length)};
    invocation->op.room_bytes = 0;
    invocation->op.source[0] = '\0';
    invocation->may_block = false;
    invocation->may_be_moved_in = false;
    invocation->completion.ticket = 0;
    invocation->place.exists = false;
    invocation->place.inside = false;
    invocation->source.exists = false;
    invocation->source.inside = false;
}

/* A rename or link is a fault point unless both of its names are ignored. */
static bool is_ignored(const struct invocation *invocation) {
    const struct place *place = &invocation->place, *source = &invocation->source;
    if (!settings.ignored[0] || invocation->op.record.kind == OP_SYNC)
        return false;
    if (place->inside && !path_is_ignored(place->path))
        return false;
    return !op_has_two_names(&invocation->op) || !source->inside || path_is_ignored(source->path);
}

static void describe_operation(struct invocation *invocation) {
    struct op *op = &invocation->op;
    const struct place *place = &invocation->place;
    const struct place *file = op_has_two_names(op) ? &invocation->source : place;
    op->record.inode = file->exists ? file_id(&file->status) : 0;
    op->record.parent = place->parent;
    op->record.volume = place->inside ? place->volume : invocation->source.volume;
    strcpy(op->path, place->path);
    if (is_ignored(invocation))
        op->record.flags |= FLAG_IGNORED;
}

/* Leaves a note for a call that is no operation: one that makes a socket inside, or that is not understood.
 */
static void note_other_call(struct invocation *invocation) {
    const struct call *call = invocation->call;
    const struct place *place = &invocation->place;
    if (call->kind == OP_SPECIAL && find_socket_name(invocation) && place->inside)
        trace_note(OP_SPECIAL, place->path, 0);
    else if (call->shape == OPAQUE && find_operand(invocation, false) && place->inside)
        trace_note(OP_UNKNOWN, call->name, 0);
}

enum relevance decode(struct invocation *invocation, uint32_t looks) {
    struct op *op = &invocation->op;
    const struct place *place = &invocation->place;
    assert(invocation->call);
    reset(invocation);
    if (op->record.kind == OP_STORE)
        return makes_writable_mapping(invocation) ? MAPS_FILE : IRRELEVANT;
    if (op->record.kind > LAST_FILE_KIND) {
        note_other_call(invocation);
        return IRRELEVANT;
    }
    if (!decode_by_kind(invocation)) {
        bool writes_to_stream = op->record.kind == OP_WRITE && place->exists && !place_is_regular_file(place);
        return writes_to_stream ? TELLS_OTHERS : IRRELEVANT;
    }
    if (op_only_looks(op->record.kind) && !(kind_is_in(op->record.kind, looks) && place->inside))
        return IRRELEVANT;
    if (!place->inside && !op_has_two_names(op))
        return follow_outside(invocation);
    describe_operation(invocation);
    return OPERATION;
}
