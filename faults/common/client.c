#include "client.h"

#include "mappings.h"
#include "outside.h"
#include "trace.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#define LINE (&shared->lines[client_line])

int client_line = COMMON_LINE;

static void wait_while(atomic_uint *word, unsigned seen) {
    while (*word == seen && !shared->closed) {
        shared_wait(word, seen);
        if (*word == seen && !shared->closed && kill(shared->supervisor, 0) && errno == ESRCH)
            kill(getpid(), SIGKILL); /* nothing outlives chaoskit */
    }
}

static void ring_and_wait(void) {
    if (LINE->answered != LINE->asked && kill(shared->supervisor, DOORBELL))
        kill(getpid(), SIGKILL); /* it is gone, or out of reach, so nobody would answer */
    wait_while(&LINE->answered, LINE->asked - 1);
}

static struct request *pick_up(enum errand errand, const struct op *op) {
    struct request *request = &LINE->request;
    shared_lock(&LINE->phone);
    if (!shared->closed)
        ring_and_wait(); /* the last caller may have died before its answer */
    request->errand = errand;
    if (op) {
        request->op.is = op->is;
        strcpy(request->op.path, op->path);
        strcpy(request->op.source, op->source);
    }
    return request;
}

static uint32_t hang_up(void) {
    if (!shared->closed) {
        LINE->asked++;
        ring_and_wait();
    }
    uint32_t answer = LINE->request.answer;
    pthread_mutex_unlock(&LINE->phone);
    return answer;
}

uint32_t client_ask(enum errand errand, const struct op *op, const struct place *place) {
    struct request *request = pick_up(errand, op);
    if (place)
        request->place = *place;
    return hang_up();
}

uint32_t client_strike(const struct decision *decision, const struct op *op, pid_t tid) {
    struct request *request = pick_up(ASK_STRIKE, op);
    request->decision = *decision;
    request->tid = tid;
    return hang_up();
}

void client_await_release(uint32_t releases) {
    if (!shared->dying)
        wait_while(&shared->releases, releases);
}

void client_settle(const struct op *next) {
    if (shared->watches_mappings || (next && shared->misses_output))
        client_ask(next ? ASK_SETTLE : ASK_SETTLE_ALL, next, NULL);
}

bool client_is_output(const struct place *place) {
    return place->status.st_ino == shared->output_inode && place->status.st_dev == shared->output_device;
}

static void put(uint64_t *end, const void *bytes, size_t count) {
    if (!count)
        return;
    size_t at = *end % RING_BYTES, first = smaller(count, RING_BYTES - at);
    memcpy(shared->ring + at, bytes, first);
    memcpy(shared->ring, (const char *)bytes + first, count - first);
    *end += count;
}

static void put_record(struct record record, const char *path, const char *source, const void *data) {
    if (!shared->recording)
        return;
    record.path_bytes = strlen(path);
    record.source_bytes = strlen(source);
    shared_lock(&shared->pen);
    uint64_t start = shared->ring_written, end = start;
    if (start - shared->ring_read + sizeof record + 2 * PATH_MAX + record.data_bytes > RING_BYTES)
        client_ask(ASK_DRAIN, NULL, NULL);
    put(&end, &record, sizeof record);
    put(&end, path, record.path_bytes);
    put(&end, source, record.source_bytes);
    put(&end, data, record.data_bytes);
    shared->ring_written = end;
    pthread_mutex_unlock(&shared->pen);
    if (start / (RING_BYTES / 8) != end / (RING_BYTES / 8)) /* so that it is emptied while we go on */
        kill(shared->supervisor, DOORBELL);
}

void trace_append(const struct op *op, const void *data, size_t data_bytes) {
    struct record record = op->is;
    record.data_bytes = data_bytes;
    put_record(record, op->path, op->source, data);
}

void trace_note(enum op_kind kind, const char *text, uint64_t number) {
    struct record note = {.kind = kind, .length = number};
    if (client_line == COMMON_LINE) {
        put_record(note, text, "", NULL);
        return;
    }
    struct op *op = &pick_up(ASK_NOTE, NULL)->op;
    op->is = note;
    strcpy(op->path, text);
    hang_up();
}

void mappings_account(const struct op *op) {
    if (shared->watches_mappings)
        client_ask(ASK_ACCOUNT, op, NULL);
}

static void tell_path(enum errand errand, const char *path) {
    strcpy(pick_up(errand, NULL)->place.path, path);
    hang_up();
}

static uint32_t tell_status(enum errand errand, const struct stat *status) {
    if (!shared->recording)
        return 0;
    pick_up(errand, NULL)->place.status = *status;
    return hang_up();
}

void outside_changed(const char *path) {
    static _Thread_local char last[256]; /* a log is written to over and over */
    if (!shared->recording || !strcmp(last, path))
        return;
    if (strlen(path) < sizeof last)
        strcpy(last, path);
    tell_path(ASK_OUTSIDE_CHANGED, path);
}

void outside_linked(const char *path) {
    tell_path(ASK_LINK_OUTSIDE, path);
}

void outside_synced(const struct stat *file) {
    tell_status(ASK_OUTSIDE_SYNCED, file);
}

void outside_all_synced(void) {
    client_ask(ASK_ALL_SYNCED, NULL, NULL);
}

bool outside_is_durable(const struct stat *file) {
    return tell_status(ASK_IS_DURABLE, file);
}
