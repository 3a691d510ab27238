/* Holds this process's idea of the directory under test. It is set once, before any call is looked at. */
#include "root.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

static const char *root = "";
static size_t root_bytes;
static dev_t root_device;

void root_set(const char *path, dev_t device) {
    root = path;
    root_bytes = strlen(path);
    root_device = device;
    assert(root_bytes < PATH_MAX);
}

const char *root_path(void) {
    return root;
}

bool root_shares_device(const struct stat *file) {
    return file->st_dev == root_device;
}

bool root_make_relative(char *path) {
    if (root_bytes == 0 || strncmp(path, root, root_bytes) != 0)
        return false;
    const char *rest = path + root_bytes;
    if (*rest == '\0')
        strcpy(path, ".");
    else if (*rest == '/')
        memmove(path, rest + 1, strlen(rest + 1) + 1);
    else
        return false;
    return true;
}

void root_make_absolute(const char *path, char absolute[2 * PATH_MAX]) {
    if (*path == '/')
        snprintf(absolute, 2 * PATH_MAX, "%s", path);
    else
        snprintf(absolute, 2 * PATH_MAX, "%s/%s", root, path);
}
