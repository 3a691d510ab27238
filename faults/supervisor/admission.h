/* Decides which changes outside the watched directories go through. admission.c defines outside_admit() of
 * common/outside.h. These go through, and any other ends the run before it takes effect:
 *
 * - those in the scratch directory, and those that --ignore names;
 * - writes to devices, and to the kernel's own files in /proc and /sys;
 * - those to temporary files that this chaoskit's programs have made themselves. */
#pragma once

/* Puts up the fence. `scratch` is the scratch directory. */
void admission_start(const char *scratch);

/* No file in this directory is temporary, even if it lies in /tmp. */
void admission_protect(const char *directory);
