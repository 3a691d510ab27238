#include "../common/trace.h"

#include "../common/shared.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char HEADER[16] = "chaoskit-ops 1\n";
static FILE *trace;
static int output = -1;
static uint64_t output_bytes, total_bytes;

static void put(const void *bytes, size_t count) {
    total_bytes += trace ? count : 0;
    if (trace && count && fwrite_unlocked(bytes, count, 1, trace) != 1)
        err(1, "cannot write the trace");
}

void trace_drain_ring(void) {
    for (uint64_t from, end = shared->ring_written; (from = shared->ring_read) < end;) {
        size_t count = smaller(end - from, RING_BYTES - from % RING_BYTES);
        put(shared->ring + from % RING_BYTES, count);
        shared->ring_read = from + count;
    }
}

static void put_record(struct record record, const char *path, const char *source, const void *data) {
    trace_drain_ring();
    record.path_bytes = strlen(path);
    record.source_bytes = strlen(source);
    put(&record, sizeof record);
    put(path, record.path_bytes);
    put(source, record.source_bytes);
    put(data, record.data_bytes);
}

void trace_open(int trace_fd, int output_fd) {
    static char buffer[1 << 18];
    struct stat status;
    if ((output = output_fd) >= 0 && !fcntl(output, F_SETFL, O_NONBLOCK) && !fstat(STDOUT_FILENO, &status)) {
        shared->output_device = status.st_dev;
        shared->output_inode = status.st_ino;
        shared->misses_output = S_ISREG(status.st_mode); /* it comes from a server's client */
    }
    if (!(shared->recording = trace_fd >= 0))
        return;
    if (!(trace = fdopen(trace_fd, "w")))
        err(1, "cannot open the trace");
    setvbuf(trace, buffer, _IOFBF, sizeof buffer);
    put(HEADER, sizeof HEADER);
}

bool trace_collect_output(void) {
    static char chunk[1 << 16];
    /* Enough reads to empty a pipe or a pty, yet a flood can't keep us here. */
    for (int reads = 0; output >= 0 && reads < 64; reads++) {
        ssize_t count = read(output, chunk, sizeof chunk);
        if (count < 0 && errno == EAGAIN)
            break;
        if (count <= 0) {
            output = -1;
            break;
        }
        put_record((struct record){.kind = OP_PRINT, .data_bytes = count}, "", "", chunk);
        output_bytes += count;
    }
    return output >= 0;
}

uint64_t trace_bytes(void) {
    return total_bytes;
}

uint64_t trace_output_bytes(void) {
    return output_bytes;
}

void trace_append(const struct op *op, const void *data, size_t data_bytes) {
    trace_collect_output();
    struct record record = op->is;
    record.data_bytes = data_bytes;
    put_record(record, op->path, op->source, data);
}

void trace_note(enum op_kind kind, const char *text, uint64_t number) {
    trace_collect_output();
    put_record((struct record){.kind = kind, .length = number}, text, "", NULL);
}

void trace_flush(void) {
    trace_collect_output();
    trace_drain_ring();
    if (trace && fflush(trace))
        err(1, "cannot write the trace");
}
