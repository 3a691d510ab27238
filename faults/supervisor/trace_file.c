/* Merges the three sources of records in their true order. Before the supervisor writes a record of its own,
 * it writes those that are waiting in the ring, and then the output that is waiting. */
#include "trace_file.h"

#include "../common/shared.h"
#include "fatal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* This many reads are enough to empty a pipe or a pty, and yet a flood of output cannot keep us here. */
#define MAX_OUTPUT_READS 64

static const char HEADER[16] = "chaoskit-ops 2\n";

static FILE *trace;
static uint64_t written_bytes;
static int output_fd = -1;
static uint64_t output_bytes;
static uint64_t ring_read; /* The clients have a copy of this in the shared memory. */

static void write_bytes(const void *bytes, size_t count) {
    if (!trace || count == 0)
        return;
    if (fwrite_unlocked(bytes, count, 1, trace) != 1)
        fatal(errno, "cannot write the trace");
    written_bytes += count;
    shared->trace_bytes = written_bytes;
}

static void write_record(struct record record, const char *path, const char *source, const void *data) {
    size_t path_bytes = strlen(path);
    size_t source_bytes = strlen(source);
    assert(record.kind < OP_KIND_COUNT && path_bytes < PATH_MAX && source_bytes < PATH_MAX);
    record.path_bytes = path_bytes;
    record.source_bytes = source_bytes;
    write_bytes(&record, sizeof record);
    write_bytes(path, path_bytes);
    write_bytes(source, source_bytes);
    write_bytes(data, record.data_bytes);
}

void trace_note_damage(void) {
    static bool is_noted;
    if (is_noted)
        return;
    is_noted = true;
    write_record((struct record){.kind = OP_UNKNOWN}, "stray writes into memory that belongs to chaoskit", "",
                 NULL);
}

/* A record may wrap around the ring's end, so it may have to be read in two parts. */
static struct record peek_record(uint64_t position) {
    struct record record;
    size_t start = position % RING_BYTES;
    size_t first_part = smaller(sizeof record, RING_BYTES - start);
    memcpy(&record, shared->ring + start, first_part);
    memcpy((char *)&record + first_part, shared->ring, sizeof record - first_part);
    return record;
}

/* Says whether the ring holds nothing but whole records up to `end`. One wrong length would make the reader
 * of the trace take all that follows for something else. */
static bool ring_is_sound(uint64_t end) {
    if (end < ring_read || end - ring_read > RING_BYTES)
        return false;
    uint64_t position = ring_read;
    while (position < end) {
        struct record record = peek_record(position);
        if (record.kind >= OP_KIND_COUNT || record.path_bytes >= PATH_MAX ||
            record.source_bytes >= PATH_MAX || record.data_bytes > MAX_DATA_BYTES)
            return false;
        position += sizeof record + record.path_bytes + record.source_bytes + record.data_bytes;
    }
    return position == end;
}

void trace_drain_ring(void) {
    uint64_t end = shared->ring_written;
    bool is_copy_intact = shared->ring_read == ring_read;
    if (is_copy_intact && end == ring_read)
        return;
    if (is_copy_intact && ring_is_sound(end)) {
        size_t start = ring_read % RING_BYTES;
        size_t first_part = smaller(end - ring_read, RING_BYTES - start);
        write_bytes(shared->ring + start, first_part);
        write_bytes(shared->ring, end - ring_read - first_part);
    } else {
        trace_note_damage();
    }
    ring_read = end;
    shared->ring_read = end;
}

static void open_output(int fd) {
    struct stat status;
    output_fd = fd;
    if (fd < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) != 0 || fstat(STDOUT_FILENO, &status) != 0)
        return;
    /* The program inherits our stdout. That is a regular file only when the program is a server. The output
     * at `fd` then comes from the workload's client, which is not followed, so no request announces it. */
    settings.output_device = status.st_dev;
    settings.output_inode = status.st_ino;
    shared->misses_output = S_ISREG(status.st_mode);
}

void trace_open(int trace_fd, int program_output_fd) {
    static char buffer[1 << 18];
    struct stat errors;
    if (fstat(STDERR_FILENO, &errors) == 0) {
        settings.errors_device = errors.st_dev;
        settings.errors_inode = errors.st_ino;
    }
    open_output(program_output_fd);
    settings.recording = trace_fd >= 0;
    if (!settings.recording)
        return;
    trace = fdopen(trace_fd, "w");
    if (!trace)
        fatal(errno, "cannot open the trace");
    setvbuf(trace, buffer, _IOFBF, sizeof buffer);
    write_bytes(HEADER, sizeof HEADER);
}

bool trace_collect_output(void) {
    static char chunk[1 << 16];
    for (int reads = 0; output_fd >= 0 && reads < MAX_OUTPUT_READS; reads++) {
        ssize_t count = read(output_fd, chunk, sizeof chunk);
        if (count < 0 && errno == EAGAIN)
            break;
        if (count <= 0) {
            output_fd = -1;
            break;
        }
        trace_drain_ring(); /* What a client recorded before this was printed is in the ring by now. */
        struct record record = timed_record(OP_PRINT, 0);
        record.data_bytes = count;
        write_record(record, "", "", chunk);
        output_bytes += count;
    }
    return output_fd >= 0;
}

static void catch_up(void) {
    trace_collect_output();
    trace_drain_ring();
}

void trace_append(const struct op *op, const void *data, size_t data_bytes) {
    struct record record = op->record;
    record.data_bytes = data_bytes;
    catch_up();
    write_record(record, op->path, op->source, data);
}

void trace_append_cancelled(struct op *op) {
    op->record.error = ECANCELED;
    trace_append(op, NULL, 0);
}

void trace_note(enum op_kind kind, const char *text, uint64_t number) {
    catch_up();
    write_record(timed_record(kind, number), text, "", NULL);
}

void trace_flush(void) {
    catch_up();
    if (trace && fflush(trace) != 0)
        fatal(errno, "cannot write the trace");
}

uint64_t trace_bytes(void) {
    return written_bytes;
}

uint64_t trace_output_bytes(void) {
    return output_bytes;
}
