/* All the supervisors of one chaoskit list the temporary files that they have let a program make, in the file
 * `made` in the scratch directory. So a checker may use what the program has left in /tmp. */
#include "admission.h"

#include "../common/locate.h"
#include "../common/outside.h"
#include "../common/root.h"
#include "../common/shared.h"
#include "../common/trace.h"
#include "control.h"
#include "fatal.h"
#include "injection.h"
#include "process_tree.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STOP (-1) /* This is an answer like an errno. The change would reach the user's files. */

struct protected_directory {
    struct protected_directory *next;
    const char *path;
};

static const char *const TEMPORARY_DIRECTORIES[] = {"/tmp", "/var/tmp", "/dev/shm"};
static const char *scratch;
static struct protected_directory *protected_directories;
static int made_fd = -1;
static off_t made_bytes_read;
static void *made_paths, *noted_paths; /* These are the roots of tsearch() trees. */

void admission_start(const char *scratch_path) {
    char path[2 * PATH_MAX];
    struct stat status;
    scratch = scratch_path;
    snprintf(path, sizeof path, "%s/made", scratch);
    made_fd = open(path, O_RDWR | O_APPEND | O_CLOEXEC);
    if (made_fd < 0 || fstat(made_fd, &status) != 0)
        fatal(errno, "cannot open %s", path);
    settings.file_device = status.st_dev;
    settings.is_fenced = true;
}

void admission_protect(const char *directory) {
    struct protected_directory *added = malloc(sizeof *added);
    if (!added)
        fatal(errno, "cannot open %s", directory);
    *added = (struct protected_directory){.next = protected_directories, .path = directory};
    protected_directories = added;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(a, b);
}

/* Returns false if the tree has the path already. */
static bool add_path(void **tree, const char *path) {
    if (tfind(path, tree, compare_paths))
        return false;
    char *copy = strdup(path);
    if (!copy || !tsearch(copy, tree, compare_paths))
        fatal(errno, "cannot remember the path %s", path);
    return true;
}

static void read_made_paths(void) {
    char path[PATH_MAX];
    for (ssize_t count; (count = pread(made_fd, path, sizeof path, made_bytes_read)) > 0;) {
        if (!memchr(path, '\0', count))
            return;
        add_path(&made_paths, path);
        made_bytes_read += strlen(path) + 1;
    }
}

/* Says whether a program has made the file, or a directory that it is in. */
static bool was_made(const char *path) {
    char ancestor[PATH_MAX];
    read_made_paths();
    strcpy(ancestor, path);
    for (char *end = ancestor + strlen(ancestor); end; end = strrchr(ancestor, '/')) {
        *end = '\0';
        if (tfind(ancestor, &made_paths, compare_paths))
            return true;
    }
    return false;
}

static bool is_protected_below(const char *path, const char *temporary) {
    for (const struct protected_directory *each = protected_directories; each; each = each->next)
        if (path_is_within(path, each->path) && path_is_within(each->path, temporary))
            return true;
    return false;
}

static bool is_place_for_temporary_files(const char *path) {
    for (size_t i = 0; i < sizeof TEMPORARY_DIRECTORIES / sizeof *TEMPORARY_DIRECTORIES; i++) {
        char real[PATH_MAX];
        if (realpath(TEMPORARY_DIRECTORIES[i], real) && path_is_within(path, real))
            return !is_protected_below(path, real);
    }
    return false;
}

static bool is_inherited_stream(const struct stat *file) {
    struct stat stream;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (fstat(fd, &stream) == 0 && is_same_file(&stream, file))
            return true;
    return false;
}

/* A device may be used, and a terminal may be given to its user. But none may be removed or replaced. */
static bool is_use_of_device(enum op_kind kind, const char *path, const struct stat *file) {
    if (kind == OP_WRITE)
        return path_is_within(path, "/proc") || path_is_within(path, "/sys") || is_inherited_stream(file);
    bool is_terminal = path_is_within(path, "/dev/pts");
    return !mode_is_stored(file->st_mode) && (kind == OP_UTIME || (is_terminal && kind != OP_UNLINK));
}

/* Returns the errno with which the kernel would refuse the change anyway, or 0. In a private copy it might
 * succeed, and the program would then go a way that it never really goes. */
static int refusal_by_kernel(enum op_kind kind, const char *path, const struct stat *file) {
    char parent[PATH_MAX];
    if (kind != OP_CREATE && kind != OP_UNLINK) {
        if (access(path, W_OK) == 0 || (kind != OP_WRITE && errno == EACCES && file->st_uid == geteuid()))
            return 0;
        return kind != OP_WRITE && errno == EACCES ? EPERM : errno;
    }
    strcpy(parent, path);
    strrchr(parent, '/')[1] = '\0';
    return access(parent, W_OK) == 0 ? 0 : errno;
}

/* Python writes these beside any module that it imports, and takes it in its stride if it may not. */
static bool is_bytecode_cache(const char *path) {
    const char *found = strstr(path, "/__pycache__");
    return found && path_is_within(found, "/__pycache__");
}

/* `kind` is OP_CREATE for any new name, OP_UNLINK for the loss of one, or else what is done to the file. The
 * result is 0, an errno or STOP. */
static int judge(enum op_kind kind, const char *path) {
    static struct place place;
    /* This comes first, since to look at a path on the run's own FUSE mount would block us for good. */
    if (path_is_within(path, scratch))
        return 0;
    if (!locate_path(getpid(), AT_FDCWD, path, false, &place))
        return STOP;
    if (place.inside || path_is_ignored(path))
        return 0;
    if (place.exists && kind == OP_CREATE) /* A rename replaces what is there. */
        kind = OP_UNLINK;
    if (place.exists && is_use_of_device(kind, path, &place.status))
        return 0;
    if (place.exists && (S_ISCHR(place.status.st_mode) || S_ISBLK(place.status.st_mode)))
        return EPERM; /* This is what any user but root is told. */
    if (is_place_for_temporary_files(path)) {
        if (was_made(path))
            return 0;
        if (kind == OP_CREATE && !is_bytecode_cache(path))
            return write(made_fd, path, strlen(path) + 1) > 0 ? 0 : errno;
    }
    if (is_bytecode_cache(path))
        return EACCES;
    int refusal = refusal_by_kernel(kind, path, &place.status);
    return refusal ? refusal : STOP;
}

static bool is_in_further_volume(const char *path) {
    static struct place place;
    return !path_is_within(path, scratch) && locate_path(getpid(), AT_FDCWD, path, false, &place) &&
           place.inside;
}

static int judge_both_names(enum op_kind kind, const char *path, const char *source) {
    if (is_in_further_volume(path) && is_in_further_volume(source))
        return STOP; /* The two are to be one volume. */
    int answer = judge(OP_UNLINK, source);
    /* Through a new link the user's file could be changed unseen. To the program it is on another disk. */
    if (kind == OP_LINK && answer != 0)
        return judge(OP_CREATE, path) == STOP ? STOP : EXDEV;
    return answer ? answer : judge(OP_CREATE, path);
}

static const char *as_hex(const char *path, char digits[2 * PATH_MAX]) {
    digits[0] = '\0';
    for (size_t i = 0; path[i]; i++)
        sprintf(digits + 2 * i, "%02x", (unsigned char)path[i]);
    return digits;
}

static void stop(const char *path, const char *source) {
    static char path_digits[2 * PATH_MAX], source_digits[2 * PATH_MAX];
    if (process_tree_is_dying())
        return;
    control_send("stopped %s %s", as_hex(path, path_digits), as_hex(source, source_digits));
    injection_kill_all();
}

int outside_admit(enum op_kind kind, const char *path, const char *source) {
    bool has_two_names = kind == OP_RENAME || kind == OP_LINK;
    int answer = STOP;
    if (!settings.is_fenced)
        return 0;
    if (*path == '/' && (!has_two_names || *source == '/'))
        answer = has_two_names ? judge_both_names(kind, path, source) : judge(kind, path);
    if (answer == STOP) {
        stop(path, source);
        return EPERM;
    }
    if (answer == 0 && !path_is_within(path, root_path(0)) && add_path(&noted_paths, path))
        trace_note(OP_OUTSIDE, path, 0);
    return answer;
}
