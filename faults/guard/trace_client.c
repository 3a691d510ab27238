/* common/trace.h for the guard, which makes only notes. They go by request and not through the ring, since
 * the thread that is waiting for the guard may hold the ring's lock. */
#include "../common/client.h"
#include "../common/trace.h"

#include <string.h>

void trace_note(enum op_kind kind, const char *text, uint64_t number) {
    assert(strlen(text) < PATH_MAX);
    struct request *request = begin_request(REQUEST_NOTE);
    request->op.record = (struct record){.kind = kind, .length = number};
    strcpy(request->op.path, text);
    send_request();
}
