/* Decodes the calls that make, move and remove names, and those that set a file's attributes. */
#include "decode_kinds.h"

#include "operands.h"
#include "peer.h"
#include "root.h"
#include "shared.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>

bool decode_new_name(struct invocation *invocation) {
    int target_argument = invocation->call->source;
    invocation->op.record.flags |= FLAG_NEEDS_SPACE;
    if (target_argument &&
        !peer_read_path(invocation->tid, argument(invocation, target_argument), invocation->op.source))
        return false;
    return find_operand(invocation, false) && !invocation->place.exists;
}

/* Turns the place of a directory into that of the file which O_TMPFILE makes in it. */
static void describe_unnamed_file(struct place *place) {
    size_t used = strlen(place->path);
    if (strcmp(place->path, ".") == 0)
        strcpy(place->path, UNNAMED_FILE);
    else
        snprintf(place->path + used, PATH_MAX - used, "/" UNNAMED_FILE);
    place->exists = false;
}

bool decode_open(struct invocation *invocation) {
    struct record *record = &invocation->op.record;
    struct place *place = &invocation->place;
    int flags;
    if (!find_opened(invocation, &flags))
        return false;
    if ((flags & O_TMPFILE) == O_TMPFILE) {
        describe_unnamed_file(place);
    } else if (place->exists) {
        bool truncates = (flags & O_TRUNC) && place_is_regular_file(place);
        bool is_exclusive = (flags & O_CREAT) && (flags & O_EXCL);
        record->kind = truncates ? OP_TRUNCATE : OP_OPEN;
        if (!truncates && (flags & O_ACCMODE) != O_RDONLY)
            record->flags |= FLAG_WRITABLE;
        return !is_exclusive && place_is_stored(place);
    } else if (!(flags & O_CREAT)) {
        return false;
    }
    record->kind = OP_CREATE;
    record->flags |= FLAG_NEEDS_SPACE;
    return true;
}

bool decode_removal(struct invocation *invocation) {
    bool wants_directory = (call_flags(invocation) & AT_REMOVEDIR) != 0;
    invocation->op.record.kind = wants_directory ? OP_RMDIR : OP_UNLINK;
    if (!find_operand(invocation, false) || !place_is_stored(&invocation->place))
        return false;
    return S_ISDIR(invocation->place.status.st_mode) == wants_directory;
}

/* A name that does not exist yet is on the mount of its directory. */
static uint64_t mount_of(struct place *place) {
    if (place->inside)
        return settings.volumes[place->volume].mount;
    if (place->exists)
        return root_mount_of(place->access_path, S_ISLNK(place->status.st_mode) ? AT_SYMLINK_NOFOLLOW : 0);
    char *slash = strrchr(place->access_path, '/');
    char first_letter = slash[1];
    slash[1] = '\0';
    uint64_t mount = root_mount_of(place->access_path, 0);
    slash[1] = first_letter;
    return mount;
}

/* Between two mounts the call fails with EXDEV, after which mv copies. */
static bool find_names_on_one_mount(struct invocation *invocation) {
    struct place *from = &invocation->source, *to = &invocation->place;
    if (!find_both_names(invocation) || !place_is_stored(from) || !(from->inside || to->inside))
        return false;
    return mount_of(from) == mount_of(to);
}

static void set_source(struct invocation *invocation) {
    strcpy(invocation->op.source, invocation->source.path);
    if (!invocation->source.inside)
        invocation->op.record.flags |= FLAG_FROM_OUTSIDE;
}

bool decode_link(struct invocation *invocation) {
    if (!find_names_on_one_mount(invocation) || invocation->place.exists)
        return false;
    set_source(invocation);
    invocation->op.record.flags |= FLAG_NEEDS_SPACE;
    return true;
}

static bool rename_changes_something(const struct place *from, const struct place *to, int flags) {
    if (!to->exists)
        return !(flags & RENAME_EXCHANGE);
    return !(flags & RENAME_NOREPLACE) && !is_same_file(&to->status, &from->status);
}

bool decode_rename(struct invocation *invocation) {
    struct record *record = &invocation->op.record;
    struct place *from = &invocation->source;
    struct place *to = &invocation->place;
    int flags = call_flags(invocation);
    if (!find_names_on_one_mount(invocation) || !rename_changes_something(from, to, flags))
        return false;

    /* An exchange with a file outside is recorded as that file's move into the directory. */
    if ((flags & RENAME_EXCHANGE) && !to->inside) {
        struct place former_to = *to;
        *to = *from;
        *from = former_to;
    }
    if ((flags & RENAME_EXCHANGE) && from->inside)
        record->flags |= FLAG_EXCHANGE;
    set_source(invocation);
    record->source_parent = from->parent;
    if (to->inside && place_is_stored(to))
        record->replaced = file_id(&to->status);
    return true;
}

/* Many programs give a file the owner that it has, and some do so only as root. That is no operation, unless
 * it clears the set-user-id or set-group-id bit. */
static bool changes_owner(const struct invocation *invocation) {
    const struct stat *file = &invocation->place.status;
    uid_t user = argument(invocation, invocation->call->owner);
    gid_t group = argument(invocation, invocation->call->owner + 1);
    return (user != (uid_t)-1 && user != file->st_uid) || (group != (gid_t)-1 && group != file->st_gid) ||
           (S_ISREG(file->st_mode) && (file->st_mode & (S_ISUID | S_ISGID)));
}

/* Times of access are not modelled. */
static bool keeps_modification_time(const struct invocation *invocation) {
    struct timespec times[2];
    return invocation->call->number == SYS_utimensat &&
           read_argument(invocation, invocation->call->buffer, times, sizeof times) &&
           times[1].tv_nsec == UTIME_OMIT;
}

bool decode_attributes(struct invocation *invocation) {
    if (!find_attribute_holder(invocation) || !place_is_stored(&invocation->place))
        return false;
    if (invocation->call->kind == OP_CHOWN)
        return changes_owner(invocation);
    return !keeps_modification_time(invocation);
}
