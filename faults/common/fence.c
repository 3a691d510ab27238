/* Finds what a call would change. If that is outside, the supervisor decides on it: see outside_admit(). */
#include "fence.h"

#include "hidden.h"
#include "locate.h"
#include "operands.h"
#include "outside.h"
#include "peer.h"
#include "root.h"
#include "shared.h"
#include "trace.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>

/* Only a path that is longer than PATH_MAX, once it is resolved, is let through without being known. */
static bool goes_down_from_the_directory(const struct invocation *invocation) {
    const struct call *call = invocation->call;
    char path[PATH_MAX] = "";
    if (argument(invocation, call->path) &&
        !peer_read_path(invocation->tid, argument(invocation, call->path), path))
        return false;
    int fd = call->fd ? (int)argument(invocation, call->fd) : AT_FDCWD;
    return !call->path ||
           (*path != '/' && !strstr(path, "..") && locate_starts_in_directory(invocation->tid, fd));
}

/* A call whose operand was not found is bound to fail, unless that operand is only hidden from us. */
static int check_unresolved(const struct invocation *invocation) {
    enum hidden_reason reason = take_hidden_reason();
    if (reason == NOT_HIDDEN || (reason == HIDDEN_BY_LONG_PATH && goes_down_from_the_directory(invocation)))
        return 0;
    return outside_admit(OP_UNKNOWN, hidden_text(reason), "");
}

static int check_place(enum op_kind kind, struct place *place) {
    /* A pipe, a socket or a file in memory has no name that anyone else could look for. */
    bool is_nameless = place->path[0] != '/' || (place->exists && place->status.st_nlink == 0);
    if (place->inside || is_nameless)
        return 0;
    if (place->exists)
        locate_drop_deleted_suffix(place);
    /* A file from O_TMPFILE has passed the fence when it was given its name. */
    return strcmp(strrchr(place->path, '/') + 1, UNNAMED_FILE) == 0 ? 0
                                                                    : outside_admit(kind, place->path, "");
}

/* A path is taken to be inside by its text, so nothing from elsewhere may be put there. */
static int check_mount(struct invocation *invocation) {
    const struct place *place = &invocation->place;
    if (!find_operand(invocation, true) || !(place->inside || path_is_beside_root(place->path)))
        return 0;
    trace_note_refusal("a mount in its directory");
    return EPERM;
}

static int check_open(struct invocation *invocation) {
    struct place *place = &invocation->place;
    int flags;
    if (!find_opened(invocation, &flags))
        return check_unresolved(invocation);
    if (!place->exists)
        return flags & O_CREAT ? check_place(OP_CREATE, place) : 0;
    bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
    bool is_exclusive = (flags & O_CREAT) && (flags & O_EXCL);
    return writes && !is_exclusive && place_is_regular_file(place) ? check_place(OP_WRITE, place) : 0;
}

static bool are_kin(unsigned volume, unsigned other) {
    uint32_t kinship = settings.volumes[volume].kinship;
    return volume != other && kinship != 0 && kinship == settings.volumes[other].kinship;
}

static void note_crossing(void) {
    trace_note(
        OP_CAVEAT,
        "a rename or link into or out of a watched directory has failed with EXDEV, as between two disks. If "
        "yours are one disk, keep both ends in the scratch directory, with --home or --copy.",
        0);
}

static int check_both_names(struct invocation *invocation) {
    struct place *from = &invocation->source, *to = &invocation->place;
    enum op_kind kind = invocation->call->kind;
    if (!find_both_names(invocation))
        return check_unresolved(invocation);
    if (to->exists && (kind == OP_LINK || (call_flags(invocation) & RENAME_NOREPLACE)))
        return 0;
    if (from->volume != to->volume && !(from->inside && to->inside && are_kin(from->volume, to->volume)))
        note_crossing();
    if (from->inside && to->inside && !are_kin(from->volume, to->volume))
        return 0;
    char source[2 * PATH_MAX], path[2 * PATH_MAX];
    root_make_absolute(from->path, source);
    root_make_absolute(to->path, path);
    if (strlen(source) >= PATH_MAX || strlen(path) >= PATH_MAX)
        return outside_admit(OP_UNKNOWN, hidden_text(HIDDEN_BY_LONG_PATH), "");
    /* A file that was made with O_TMPFILE has no name to lose, and no content but the program's. */
    if (from->status.st_nlink == 0)
        return check_place(OP_CREATE, to);
    return outside_admit(kind, path, source);
}

static int check_call(struct invocation *invocation) {
    const struct call *call = invocation->call;
    struct place *place = &invocation->place;
    if (call->shape == MOUNTS)
        return check_mount(invocation);
    if (call_opens(call))
        return check_open(invocation);
    if (call->kind == OP_RENAME || call->kind == OP_LINK)
        return check_both_names(invocation);
    if (kind_is_in(call->kind, KINDS_THAT_SET_ATTRIBUTES))
        return find_attribute_holder(invocation) ? check_place(call->kind, place)
                                                 : check_unresolved(invocation);
    bool is_found =
        call->kind == OP_SPECIAL ? find_socket_name(invocation) : find_operand(invocation, call->follows);
    if (!is_found)
        return check_unresolved(invocation);
    if (call->kind == OP_UNLINK || call->kind == OP_TRUNCATE)
        return place->exists ? check_place(call->kind == OP_UNLINK ? OP_UNLINK : OP_WRITE, place) : 0;
    return place->exists ? 0 : check_place(OP_CREATE, place);
}

int fence_check(struct invocation *invocation) {
    const struct call *call = invocation->call;
    if (!settings.is_fenced || !call_needs_fence(call) || call->shape == SUBMITS)
        return 0;
    if (call->shape == REFUSED) {
        trace_note_refusal(call->name);
        return EOPNOTSUPP;
    }
    take_hidden_reason();
    return check_call(invocation);
}
