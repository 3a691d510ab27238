/* mappings.h for the preload library and the guard: each function is a request to supervisor/stores.c. */
#include "client.h"
#include "mappings.h"

void mappings_watch(const struct place *file) {
    begin_request_about(REQUEST_MAPPINGS_WATCH, file);
    send_request();
}

void mappings_account(const struct op *op) {
    if (!shared->watches_mappings)
        return;
    request_set_op(begin_request(REQUEST_MAPPINGS_ACCOUNT), op);
    send_request();
}
