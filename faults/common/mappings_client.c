/* mappings.h for the preload library and the guard: each function is a request to supervisor/stores.c. */
#include "client.h"
#include "mappings.h"

#include <string.h>

void mappings_watch(const struct place *file) {
    struct request *request = begin_request(REQUEST_MAPPINGS_WATCH);
    request->place.status = file->status;
    request->place.volume = file->volume;
    strcpy(request->place.path, file->path);
    strcpy(request->place.access_path, file->access_path);
    send_request();
}

void mappings_account(const struct op *op) {
    if (!shared->watches_mappings)
        return;
    request_set_op(begin_request(REQUEST_MAPPINGS_ACCOUNT), op);
    send_request();
}
