/* outside.h for the preload library and the guard: each function is a request to the supervisor. */
#include "client.h"
#include "outside.h"

#include <errno.h>
#include <string.h>

int outside_admit(enum op_kind kind, const char *path, const char *source) {
    struct request *request = begin_request(REQUEST_OUTSIDE_ADMIT);
    request->op.record = (struct record){.kind = kind};
    strcpy(request->op.path, path);
    strcpy(request->op.source, source);
    int error = send_request();
    return shared->closed ? EPERM : error;
}

void outside_crossed(enum op_kind kind, const struct place *inside) {
    begin_request_about(REQUEST_OUTSIDE_CROSSED, inside)->op.record = (struct record){.kind = kind};
    send_request();
}

void outside_prefer_name_inside(struct place *file) {
    char path[PATH_MAX];
    if (!shared->has_crossed)
        return;
    begin_request_about(REQUEST_OUTSIDE_NAME_INSIDE, file);
    file->inside = send_request_for_path(path);
    if (file->inside)
        strcpy(file->path, path);
}

void outside_note(const struct record *record, const struct place *file) {
    begin_request_about(REQUEST_OUTSIDE_NOTE, file)->op.record = *record;
    send_request();
}

void outside_all_synced(void) {
    client_ask(REQUEST_OUTSIDE_ALL_SYNCED);
}

uint64_t outside_durable_bytes(const struct place *file) {
    begin_request_about(REQUEST_OUTSIDE_DURABLE_BYTES, file);
    return send_request();
}
