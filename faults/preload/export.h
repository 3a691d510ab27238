/* The library is built with hidden visibility, so the program sees only the functions that are marked so. */
#pragma once

#define EXPORTED __attribute__((visibility("default")))

/* libc has a second name for each function that takes an offset. On a 64-bit machine both do the same. */
#define ALSO_64(name) EXPORTED __typeof__(name) name##64 __attribute__((alias(#name)))

/* This is the function that the program would have called without the library. It needs <dlfcn.h>. */
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
