/* Rewrites a path that a thread has given to a call, so that it means the same in this process. */
#pragma once
#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/* With `follow`, a symlink at the path's end counts too. This returns as snprintf does. */
int translate_path(pid_t tid, int directory_fd, const char *path, bool follow, char translated[PATH_MAX]);
