/* common/mappings.h for the preload library: each function is a request to supervisor/stores.c. */
#include "../common/client.h"
#include "../common/mappings.h"

#include <string.h>

void mappings_watch(const struct place *file) {
    struct request *request = begin_request(REQUEST_MAPPINGS_WATCH);
    request->place.status = file->status;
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
