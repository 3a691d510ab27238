/* Stands in for libc's exec and spawn functions, to keep the library in a program that is started with an
 * environment of its own. They may run after a vfork, where nothing may be allocated, so all that they need
 * is on the stack or has been prepared by the constructor. */
#include "../common/shared.h"
#include "export.h"
#include "intercept.h"
#include "memory.h"

#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PRELOAD_PREFIX "LD_PRELOAD="
#define SHARED_PREFIX SHARED_VARIABLE "="
#define MAX_PRELOAD_BYTES 8192
#define ADDED_ENTRIES 3 /* These are our two variables, and the NULL at the end. */

static char shared_entry[96]; /* It is empty if the library is not to be passed on. */
static __typeof__(execve) *next_execve, *next_execvpe;
static __typeof__(posix_spawn) *next_posix_spawn, *next_posix_spawnp;

__attribute__((constructor)) static void prepare(void) {
    const char *shared_path = getenv(SHARED_VARIABLE);
    /* The supervisor names no library for the FUSE daemon, whose children must run without it. */
    if (shared_path && intercept_is_active() && settings.library[0] != '\0')
        snprintf(shared_entry, sizeof shared_entry, SHARED_PREFIX "%s", shared_path);
    next_execve = NEXT(execve);
    next_execvpe = NEXT(execvpe);
    next_posix_spawn = NEXT(posix_spawn);
    next_posix_spawnp = NEXT(posix_spawnp);
}

/* Returns how many entries a copy of the environment needs, or 0 if it is to be passed on as it is. That is
 * also so if it has a bad pointer, which the kernel then answers with EFAULT. */
static size_t entries_for_copy(char *const env[]) {
    if (shared_entry[0] == '\0')
        return 0;
    if (!env)
        return ADDED_ENTRIES; /* Linux takes NULL for an empty environment. */
    size_t count;
    return memory_count_strings(env, &count) ? count + ADDED_ENTRIES : 0;
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Writes an LD_PRELOAD entry that has the program's own libraries, and then this one. */
static void write_preload_entry(char entry[MAX_PRELOAD_BYTES], const char *their_libraries) {
    if (strstr(their_libraries, settings.library))
        snprintf(entry, MAX_PRELOAD_BYTES, PRELOAD_PREFIX "%s", their_libraries);
    else if (*their_libraries == '\0')
        snprintf(entry, MAX_PRELOAD_BYTES, PRELOAD_PREFIX "%s", settings.library);
    else
        snprintf(entry, MAX_PRELOAD_BYTES, PRELOAD_PREFIX "%s %s", their_libraries, settings.library);
}

/* Returns the environment to start the program with. `entries` is the result of entries_for_copy(). */
static char *const *with_library(char *const env[], size_t entries, char *copy[],
                                 char preload_entry[MAX_PRELOAD_BYTES]) {
    if (entries == 0)
        return env;
    const char *their_libraries = "";
    size_t used = 0;
    for (size_t i = 0; i < entries - ADDED_ENTRIES && env[i]; i++) {
        if (starts_with(env[i], PRELOAD_PREFIX))
            their_libraries = env[i] + strlen(PRELOAD_PREFIX);
        else if (!starts_with(env[i], SHARED_PREFIX))
            copy[used++] = env[i];
    }
    write_preload_entry(preload_entry, their_libraries);
    copy[used++] = preload_entry;
    copy[used++] = shared_entry;
    copy[used] = NULL;
    return copy;
}

static int exec_with_library(__typeof__(execve) *exec, const char *path, char *const words[],
                             char *const env[]) {
    size_t entries = entries_for_copy(env);
    char *copy[larger(entries, 1)];
    char preload_entry[MAX_PRELOAD_BYTES];
    return exec(path, words, with_library(env, entries, copy, preload_entry));
}

static int spawn_with_library(__typeof__(posix_spawn) *spawn, pid_t *pid, const char *path,
                              const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attributes,
                              char *const words[], char *const env[]) {
    size_t entries = entries_for_copy(env);
    char *copy[larger(entries, 1)];
    char preload_entry[MAX_PRELOAD_BYTES];
    return spawn(pid, path, actions, attributes, words, with_library(env, entries, copy, preload_entry));
}

EXPORTED int execve(const char *path, char *const words[], char *const env[]) {
    return exec_with_library(next_execve, path, words, env);
}

EXPORTED int execvpe(const char *name, char *const words[], char *const env[]) {
    return exec_with_library(next_execvpe, name, words, env);
}

EXPORTED int execv(const char *path, char *const words[]) {
    return execve(path, words, environ);
}

EXPORTED int execvp(const char *name, char *const words[]) {
    return execvpe(name, words, environ);
}

EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const words[], char *const env[]) {
    return spawn_with_library(next_posix_spawn, pid, path, actions, attributes, words, env);
}

EXPORTED int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                          const posix_spawnattr_t *attributes, char *const words[], char *const env[]) {
    return spawn_with_library(next_posix_spawnp, pid, name, actions, attributes, words, env);
}
