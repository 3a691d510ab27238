/* Uses a mount namespace, inside a user namespace if it may not have one otherwise. */
#include "view.h"

#include "../common/root.h"
#include "../common/shared.h"
#include "fatal.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct bind {
    struct bind *next;
    const char *source, *target;
    bool is_optional;
};

static struct bind *binds, **end_of_binds = &binds;
static const char *user_ids;
static const char *volume_paths[MAX_VOLUMES];
static unsigned volume_count = 1;

void view_add_bind(const char *source, const char *target, bool is_optional) {
    struct bind *bind = malloc(sizeof *bind);
    if (!bind)
        fatal(errno, "cannot mount %s", target);
    *bind = (struct bind){.source = source, .target = target, .is_optional = is_optional};
    *end_of_binds = bind;
    end_of_binds = &bind->next;
}

bool view_add_volume(const char *text) {
    char *space;
    if (volume_count == MAX_VOLUMES)
        return false;
    settings.volumes[volume_count].kinship = strtoul(text, &space, 10);
    volume_paths[volume_count++] = space + 1;
    return *space == ' ';
}

bool view_add_ignored(const char *pattern) {
    return list_append(settings.ignored, pattern) >= 0;
}

void view_set_user(const char *ids) {
    user_ids = ids;
}

static bool write_text(const char *path, const char *text) {
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool is_written = write(fd, text, strlen(text)) >= 0;
    return close(fd) == 0 && is_written;
}

static bool map_to_itself(const char *map_path, unsigned id) {
    char line[32];
    snprintf(line, sizeof line, "%u %u 1", id, id);
    return write_text(map_path, line);
}

static bool unshare_as_user(void) {
    uid_t user = geteuid();
    gid_t group = getegid();
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && write_text("/proc/self/setgroups", "deny") &&
           map_to_itself("/proc/self/uid_map", user) && map_to_itself("/proc/self/gid_map", group);
}

/* A new user namespace has given us every capability in it. The program loses them when it is executed, and
 * could then not open our descriptors in /proc, as the preload library must. */
static bool drop_capabilities(void) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return geteuid() == 0 || syscall(SYS_capset, &header, none) == 0;
}

static bool make_binds(void) {
    if (unshare(CLONE_NEWNS) != 0 && !unshare_as_user())
        return false;
    /* Otherwise the mounts would show outside the namespace too. */
    if (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) != 0)
        return false;
    for (const struct bind *bind = binds; bind; bind = bind->next) {
        if (mount(bind->source, bind->target, NULL, MS_BIND | MS_REC, NULL) == 0)
            continue;
        if (!bind->is_optional || (errno != ENOENT && errno != ENOTDIR && errno != EACCES))
            return false;
    }
    return drop_capabilities();
}

bool view_enter(const char *directory) {
    static char root[PATH_MAX];
    struct stat status;
    if (binds && !make_binds())
        return false;
    if (!realpath(directory, root) || stat(root, &status) != 0)
        fatal(errno, "cannot open %s", directory);
    settings.directory_device = status.st_dev;
    settings.file_device = status.st_dev;
    volume_paths[0] = root;
    for (unsigned i = 0; i < volume_count; i++)
        if (!root_add_volume(volume_paths[i]))
            fatal(0, "the paths of the watched directories are too long");
    return true;
}

bool view_become_user(bool takes_streams) {
    static gid_t groups[NGROUPS_MAX];
    size_t group_count = 0;
    if (!user_ids)
        return true;
    char *rest;
    uid_t user = strtoul(user_ids, &rest, 10);
    while (*rest == ' ' && group_count < NGROUPS_MAX)
        groups[group_count++] = strtoul(rest + 1, &rest, 10);
    /* The program may open them again, as /dev/stdout and /dev/stderr. */
    if (takes_streams && (fchown(STDOUT_FILENO, user, -1) != 0 || fchown(STDERR_FILENO, user, -1) != 0))
        return false;
    /* A change of user makes a process private, and ours must stay open to the preload library. */
    return setgroups(group_count, groups) == 0 && setgid(groups[0]) == 0 && setuid(user) == 0 &&
           prctl(PR_SET_DUMPABLE, 1) == 0;
}
