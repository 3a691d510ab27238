/* The client's end of a channel: it joins the shared memory, sends requests, and waits for their answers. */
#include "client.h"

#include "kernel.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct channel *channel;

static struct shared *map_memory(const char *path) {
    int fd = kernel_open(path, O_RDWR);
    if (fd < 0)
        return NULL;
    long address = -EINVAL;
    if (lseek(fd, 0, SEEK_END) == sizeof(struct shared))
        address = KERNEL_CALL(mmap, 0, sizeof(struct shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd);
    kernel_close(fd);
    return kernel_failed(address) ? NULL : (struct shared *)address;
}

static bool list_ends(const char list[LIST_BYTES]) {
    return list[LIST_BYTES - 2] == '\0' && list[LIST_BYTES - 1] == '\0';
}

static bool volumes_are_sound(void) {
    if (settings.volume_count == 0 || settings.volume_count > MAX_VOLUMES ||
        !list_ends(settings.volume_paths))
        return false;
    for (unsigned i = 0; i < settings.volume_count; i++) {
        uint32_t start = settings.volumes[i].path_start;
        if (start >= LIST_BYTES || settings.volume_paths[start] != '/' ||
            strlen(settings.volume_paths + start) >= PATH_MAX)
            return false;
    }
    return true;
}

/* Signals are sent to the supervisor's id, where 0 or less would stand for a whole group of processes. */
static bool settings_are_sound(void) {
    return settings.supervisor_pid > 0 && volumes_are_sound() && list_ends(settings.ignored) &&
           memchr(settings.library, '\0', sizeof settings.library);
}

bool client_join(const char *path, enum channel_index channel_index) {
    assert(!shared && channel_index < CHANNEL_COUNT);
    struct shared *memory = map_memory(path);
    if (!memory)
        return false;
    settings = memory->settings;
    if (!settings_are_sound()) {
        munmap(memory, sizeof *memory);
        return false;
    }
    channel = &memory->channels[channel_index];
    atomic_thread_fence(memory_order_release); /* A thread that sees `shared` must see the settings too. */
    shared = memory;
    return true;
}

/* Nothing may outlive chaoskit, so a client ends when its supervisor has vanished. */
static void end_this_process(void) {
    kill(getpid(), SIGKILL);
}

static bool supervisor_is_gone(void) {
    return kill(settings.supervisor_pid, 0) != 0 && errno == ESRCH;
}

static void wait_while(atomic_uint *word, unsigned seen) {
    while (*word == seen && !shared->closed) {
        shared_wait(word, seen);
        if (*word == seen && !shared->closed && supervisor_is_gone())
            end_this_process();
    }
}

static void await_answer(void) {
    unsigned asked = channel->asked;
    if (channel->answered == asked)
        return;
    if (kill(settings.supervisor_pid, WAKE_SIGNAL) != 0)
        end_this_process(); /* The supervisor is gone or out of reach, so nobody would answer. */
    wait_while(&channel->answered, asked - 1);
}

struct request *begin_request(enum request_kind kind) {
    assert(channel);
    shared_lock(&channel->request_lock);
    if (!shared->closed)
        await_answer(); /* The last sender may have died while the supervisor still reads its request. */
    channel->request.kind = kind;
    return &channel->request;
}

struct request *begin_request_about(enum request_kind kind, const struct place *file) {
    struct request *request = begin_request(kind);
    request->place.status = file->status;
    request->place.volume = file->volume;
    strcpy(request->place.path, file->path);
    strcpy(request->place.access_path, file->access_path);
    return request;
}

uint64_t send_request(void) {
    if (!shared->closed) {
        channel->asked++;
        await_answer();
    }
    uint64_t answer = channel->answer;
    shared_unlock(&channel->request_lock);
    return answer;
}

void request_set_op(struct request *request, const struct op *op) {
    request->op.record = op->record;
    strcpy(request->op.path, op->path);
    strcpy(request->op.source, op->source);
}

bool send_request_for_path(char path[PATH_MAX]) {
    channel->asked++;
    await_answer();
    bool has_path = channel->answer && shared_copy_string(path, channel->request.place.path, PATH_MAX);
    shared_unlock(&channel->request_lock);
    return has_path;
}

void client_ask(enum request_kind kind) {
    begin_request(kind);
    send_request();
}

void client_wake_supervisor(void) {
    kill(settings.supervisor_pid, WAKE_SIGNAL);
}

void client_await_release(uint32_t releases) {
    if (!shared->dying)
        wait_while(&shared->releases, releases);
}

void client_catch_up(const struct op *next) {
    if (!next) {
        if (shared->watches_mappings)
            client_ask(REQUEST_CATCH_UP);
    } else if (shared->watches_mappings || shared->misses_output) {
        request_set_op(begin_request(REQUEST_CATCH_UP_BEFORE_OP), next);
        send_request();
    }
}

bool client_is_output(const struct place *place) {
    return place->status.st_ino == settings.output_inode && place->status.st_dev == settings.output_device;
}
