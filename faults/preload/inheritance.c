/* Keeps the preload library in a program that is started with an environment of its own. */
#include "../common/shared.h"
#include "intercept.h"

#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PRELOAD "LD_PRELOAD="
#define MAX_PRELOAD_BYTES 8192

static char shared_setting[96];
static __typeof__(execve) *next_execve, *next_execvpe;
static __typeof__(posix_spawn) *next_posix_spawn, *next_posix_spawnp;

/* Now, since after a vfork nothing may be allocated. */
__attribute__((constructor)) static void prepare(void) {
    if (intercept_is_active())
        snprintf(shared_setting, sizeof shared_setting, SHARED_VARIABLE "=%s", getenv(SHARED_VARIABLE));
    next_execve = dlsym(RTLD_NEXT, "execve");
    next_execvpe = dlsym(RTLD_NEXT, "execvpe");
    next_posix_spawn = dlsym(RTLD_NEXT, "posix_spawn");
    next_posix_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
}

static size_t count_of(char *const env[]) {
    size_t count = 0;
    while (env && env[count])
        count++;
    return count;
}

static char *const *completed(char *const env[], char **copy, char preload[static MAX_PRELOAD_BYTES]) {
    if (!*shared_setting || !*shared->library)
        return env;
    const char *theirs = "";
    char **next = copy;
    for (; env && *env; env++)
        if (!strncmp(*env, PRELOAD, strlen(PRELOAD)))
            theirs = *env + strlen(PRELOAD);
        else if (strncmp(*env, SHARED_VARIABLE "=", strlen(SHARED_VARIABLE "=")))
            *next++ = *env;
    bool has_ours = strstr(theirs, shared->library);
    snprintf(preload, MAX_PRELOAD_BYTES, PRELOAD "%s%s%s", theirs, *theirs && !has_ours ? " " : "",
             has_ours ? "" : shared->library);
    memcpy(next, (char *[]){preload, shared_setting, NULL}, 3 * sizeof *next);
    return copy;
}

#define WITH_COMPLETED(env, start)                                                                           \
    char *copy[count_of(env) + 3], preload[MAX_PRELOAD_BYTES];                                               \
    env = completed(env, copy, preload);                                                                     \
    return start

EXPORTED int execve(const char *path, char *const words[], char *const env[]) {
    WITH_COMPLETED(env, next_execve(path, words, env));
}

EXPORTED int execvpe(const char *name, char *const words[], char *const env[]) {
    WITH_COMPLETED(env, next_execvpe(name, words, env));
}

EXPORTED int execv(const char *path, char *const words[]) {
    return execve(path, words, environ);
}

EXPORTED int execvp(const char *name, char *const words[]) {
    return execvpe(name, words, environ);
}

#define SPAWN(name)                                                                                          \
    EXPORTED int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,               \
                      const posix_spawnattr_t *attributes, char *const words[], char *const env[]) {         \
        WITH_COMPLETED(env, next_##name(pid, path, actions, attributes, words, env));                        \
    }
SPAWN(posix_spawn)
SPAWN(posix_spawnp)
