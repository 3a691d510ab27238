/* common/trace.h for the preload library. It puts records into the ring in the shared memory, from which
 * supervisor/trace_file.c copies them to the trace, so that most operations need no request. */
#include "../common/client.h"
#include "../common/trace.h"

#include <string.h>

#define MAX_RECORD_BYTES (sizeof(struct record) + 2 * PATH_MAX + MAX_DATA_BYTES)
static_assert(MAX_RECORD_BYTES <= RING_BYTES, "An empty ring must have room for any record.");

/* The supervisor is woken whenever this much has been written, so it empties the ring while we go on. */
#define WAKE_INTERVAL_BYTES (RING_BYTES / 8)

/* Copies the bytes to a position, around the ring's end if need be, and returns the position after them. */
static uint64_t put_bytes(uint64_t position, const void *bytes, size_t count) {
    if (count == 0)
        return position;
    size_t start = position % RING_BYTES;
    size_t first_part = smaller(count, RING_BYTES - start);
    memcpy(shared->ring + start, bytes, first_part);
    memcpy(shared->ring, (const char *)bytes + first_part, count - first_part);
    return position + count;
}

static void put_record(struct record record, const char *path, const char *source, const void *data) {
    if (!settings.recording)
        return;
    record.path_bytes = strlen(path);
    record.source_bytes = strlen(source);
    size_t size = sizeof record + record.path_bytes + record.source_bytes + record.data_bytes;
    assert(size <= MAX_RECORD_BYTES);

    shared_lock(&shared->ring_lock);
    uint64_t start = shared->ring_written;
    if (start - shared->ring_read + size > RING_BYTES)
        client_ask(REQUEST_DRAIN);
    uint64_t end = put_bytes(start, &record, sizeof record);
    end = put_bytes(end, path, record.path_bytes);
    end = put_bytes(end, source, record.source_bytes);
    end = put_bytes(end, data, record.data_bytes);
    shared->ring_written = end; /* This one store commits the record, so a kill leaves no half of one. */
    shared_unlock(&shared->ring_lock);

    if (start / WAKE_INTERVAL_BYTES != end / WAKE_INTERVAL_BYTES)
        client_wake_supervisor();
}

void trace_append(const struct op *op, const void *data, size_t data_bytes) {
    struct record record = op->record;
    record.data_bytes = data_bytes;
    put_record(record, op->path, op->source, data);
}

void trace_note(enum op_kind kind, const char *text, uint64_t number) {
    put_record(timed_record(kind, number), text, "", NULL);
}
