/* Looks paths up in the settings. Those change only between two calls of a visited process. */
#include "root.h"

#include "kernel.h"
#include "pattern.h"
#include "shared.h"

#include <stdio.h>
#include <string.h>

#define WANTS_MOUNT_ID 0x1000 /* This is STATX_MNT_ID, of Linux 5.8. */
#define STATX_WORDS 32
#define MOUNT_ID_WORD 18 /* Older headers have no name for this member of struct statx. */

static const char *moved_root;

void root_move(const char *path, dev_t device) {
    assert(strlen(path) < PATH_MAX);
    moved_root = path;
    settings.directory_device = device;
    settings.file_device = device;
    settings.volumes[0].mount = root_mount_of(path, 0);
}

bool root_add_volume(const char *path) {
    int start = settings.volume_count < MAX_VOLUMES ? list_append(settings.volume_paths, path) : -1;
    if (start < 0)
        return false;
    struct volume *volume = &settings.volumes[settings.volume_count++];
    volume->path_start = start;
    volume->mount = root_mount_of(path, 0);
    return true;
}

void root_drop_further_volumes(void) {
    size_t kept_bytes = strlen(settings.volume_paths);
    memset(settings.volume_paths + kept_bytes, 0, LIST_BYTES - kept_bytes);
    settings.volume_count = 1;
}

const char *root_path(unsigned volume) {
    assert(volume < settings.volume_count);
    if (volume == 0 && moved_root)
        return moved_root;
    return settings.volume_paths + settings.volumes[volume].path_start;
}

bool root_shares_device(const struct stat *file) {
    return file->st_dev == settings.directory_device || file->st_dev == settings.file_device;
}

uint64_t root_mount_of(const char *path, int flags) {
    uint64_t status[STATX_WORDS] = {0};
    KERNEL_CALL(statx, AT_FDCWD, (uintptr_t)path, flags, WANTS_MOUNT_ID, (uintptr_t)status);
    return status[MOUNT_ID_WORD];
}

bool path_is_within(const char *path, const char *directory) {
    size_t length = strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

bool path_is_beside_root(const char *path) {
    const char *root = root_path(0);
    return strncmp(path, root, strrchr(root, '/') + 1 - root) == 0;
}

static void make_relative(char *path) {
    const char *rest = path + strlen(root_path(0));
    if (*rest == '\0')
        strcpy(path, ".");
    else
        memmove(path, rest + 1, strlen(rest + 1) + 1);
}

/* Much of a further volume may be the user's real files, which are mounted into the private copy. So the
 * mount decides there, and not the path. */
void root_claim(struct place *place) {
    place->volume = 0;
    place->inside = path_is_within(place->path, root_path(0));
    if (place->inside) {
        make_relative(place->path);
        return;
    }
    for (unsigned volume = 1; volume < settings.volume_count; volume++) {
        if (path_is_within(place->path, root_path(volume)) &&
            root_mount_of(place->access_path, 0) == settings.volumes[volume].mount) {
            place->inside = true;
            place->volume = volume;
            return;
        }
    }
}

void root_make_absolute(const char *path, char absolute[2 * PATH_MAX]) {
    if (*path == '/')
        snprintf(absolute, 2 * PATH_MAX, "%s", path);
    else
        snprintf(absolute, 2 * PATH_MAX, "%s/%s", root_path(0), path);
}

bool path_is_ignored(const char *path) {
    for (const char *pattern = settings.ignored; *pattern; pattern = list_next(pattern))
        if (pattern_matches(pattern, path))
            return true;
    return false;
}
