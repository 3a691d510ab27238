/* Copies each request out of the shared memory, checks it, and hands it to the part that it concerns. */
#include "service.h"

#include "../common/outside.h"
#include "../common/shared.h"
#include "injection.h"
#include "paused.h"
#include "proc.h"
#include "process_tree.h"
#include "stores.h"
#include "trace_file.h"

#include <errno.h>
#include <string.h>

/* The program can write to `original` at any time, so nothing but this function reads it. The copy is safe to
 * act on even if the result is false, which says that the original was damaged. */
static bool copy_request(struct request *copy, const struct request *original) {
    bool is_sound = true;
    copy->kind = original->kind;
    copy->tid = original->tid;
    copy->fired = original->fired;
    copy->op.record = original->op.record;
    copy->place.status = original->place.status;
    copy->place.volume = original->place.volume;
    atomic_signal_fence(memory_order_seq_cst); /* The compiler may not read those again, after their check. */
    if (!shared_copy_string(copy->op.path, original->op.path, sizeof copy->op.path))
        is_sound = false;
    if (!shared_copy_string(copy->op.source, original->op.source, sizeof copy->op.source))
        is_sound = false;
    if (!shared_copy_string(copy->place.path, original->place.path, sizeof copy->place.path))
        is_sound = false;
    if (!shared_copy_string(copy->place.access_path, original->place.access_path,
                            sizeof copy->place.access_path))
        is_sound = false;
    if (copy->op.record.kind >= OP_KIND_COUNT) {
        copy->op.record.kind = OP_UNKNOWN;
        is_sound = false;
    }
    return is_sound;
}

/* Returns a count of releases. The thread waits for as long as `shared->releases` has that value, so an
 * out-of-date count lets it go on at once. */
static uint32_t pause_call(const struct request *request, pid_t process_to_stop) {
    /* If its rules have been disarmed meanwhile, chaoskit would not hear of the pause, and never end it. */
    if (!(request->fired & shared->rules.armed))
        return paused_release_count() - 1;
    paused_add(&request->op, process_to_stop);
    injection_report_pause(request->fired, request->tid);
    return paused_release_count();
}

/* Returns the answer, which is 0 for a request that needs none. A path goes back in `original`. */
static uint64_t carry_out(struct request *request, struct request *original) {
    switch ((enum request_kind)request->kind) {
    case REQUEST_DRAIN:
        trace_collect_output();
        return 0;
    case REQUEST_CATCH_UP_BEFORE_OP:
        trace_collect_output();
        stores_catch_up(&request->op);
        return 0;
    case REQUEST_CATCH_UP:
        trace_collect_output();
        stores_catch_up(NULL);
        return 0;
    case REQUEST_NOTE:
        trace_note(request->op.record.kind, request->op.path, request->op.record.length);
        return 0;
    case REQUEST_REPORT:
        injection_report(request->fired, request->tid);
        return 0;
    case REQUEST_PAUSE_THREAD:
        return pause_call(request, 0);
    case REQUEST_PAUSE_PROCESS:
        return pause_call(request, proc_process_of(request->tid));
    case REQUEST_KILL:
        injection_report(request->fired, request->tid);
        injection_kill_all();
        return 0;
    case REQUEST_SIGNAL:
        injection_report(request->fired, request->tid);
        process_tree_signal(request->tid, request->op.record.length);
        return 0;
    case REQUEST_MAPPINGS_WATCH:
        mappings_watch(&request->place);
        return 0;
    case REQUEST_MAPPINGS_ACCOUNT:
        mappings_account(&request->op);
        return 0;
    case REQUEST_OUTSIDE_ADMIT:
        return outside_admit(request->op.record.kind, request->op.path, request->op.source);
    case REQUEST_OUTSIDE_CROSSED:
        outside_crossed(request->op.record.kind, &request->place);
        return 0;
    case REQUEST_OUTSIDE_NAME_INSIDE:
        outside_prefer_name_inside(&request->place);
        strcpy(original->place.path, request->place.path);
        return request->place.inside;
    case REQUEST_OUTSIDE_NOTE:
        outside_note(&request->op.record, &request->place);
        return 0;
    case REQUEST_OUTSIDE_ALL_SYNCED:
        outside_all_synced();
        return 0;
    case REQUEST_OUTSIDE_DURABLE_BYTES:
        return outside_durable_bytes(&request->place);
    }
    trace_note_damage(); /* No client sends such a kind. */
    return 0;
}

static void answer_channel(struct channel *channel) {
    static struct request request;
    /* The ring is emptied after this is read, so all that the client recorded before it asked comes first. */
    unsigned asked = channel->asked;
    trace_drain_ring();
    unsigned answered = channel->answered;
    if (asked == answered)
        return;
    bool is_sound = copy_request(&request, &channel->request) && asked == answered + 1;
    if (!is_sound)
        trace_note_damage();
    /* A damaged path must not be taken for a place to watch. */
    bool is_refused = !is_sound && request.kind == REQUEST_OUTSIDE_ADMIT;
    channel->answer = is_refused ? EPERM : carry_out(&request, &channel->request);
    channel->answered = asked;
    shared_wake(&channel->answered);
}

void service_answer(void) {
    for (int i = 0; i < CHANNEL_COUNT; i++)
        answer_channel(&shared->channels[i]);
}

void service_close(void) {
    shared->closed = true;
    for (int i = 0; i < CHANNEL_COUNT; i++)
        shared_wake(&shared->channels[i].answered);
    shared_wake(&shared->releases);
}
