/* outside.h for the preload library and the guard: each function is a request to the supervisor. */
#include "client.h"
#include "outside.h"

#include <string.h>

static void send_path(enum request_kind kind, const char *path) {
    struct request *request = begin_request(kind);
    assert(strlen(path) < sizeof request->place.path);
    strcpy(request->place.path, path);
    send_request();
}

static uint32_t send_status(enum request_kind kind, const struct stat *status) {
    struct request *request = begin_request(kind);
    request->place.status = *status;
    return send_request();
}

void outside_changed(const char *path) {
    /* A log is written to over and over, and one request for it is enough. */
    static _Thread_local char last_path[256];
    if (!settings.recording || strcmp(last_path, path) == 0)
        return;
    if (strlen(path) < sizeof last_path)
        strcpy(last_path, path);
    send_path(REQUEST_OUTSIDE_CHANGED, path);
}

void outside_linked(const char *path) {
    send_path(REQUEST_OUTSIDE_LINKED, path);
}

void outside_synced(const struct stat *file) {
    if (settings.recording)
        send_status(REQUEST_OUTSIDE_SYNCED, file);
}

void outside_all_synced(void) {
    client_ask(REQUEST_OUTSIDE_ALL_SYNCED);
}

bool outside_is_durable(const struct stat *file) {
    return settings.recording && send_status(REQUEST_OUTSIDE_IS_DURABLE, file);
}
