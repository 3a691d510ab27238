/* Stands in for statfs and statvfs, so that they show what the rules have done to the disk. */
#include "../common/disk_status.h"
#include "../common/rules.h"
#include "export.h"
#include "intercept.h"

#include <dlfcn.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#define WRAP_STATUS(name, operand_type, status_type, flags, system_call)                                     \
    EXPORTED int name(operand_type operand, struct status_type *status) {                                    \
        int result = NEXT(name)(operand, status);                                                            \
        if (result == 0 && intercept_disk_is_faulted(SYS_##system_call, (uintptr_t)operand))                 \
            disk_status_correct(ALL_RULES, &status->f_bfree, &status->f_bavail, (uint64_t *)&status->flags); \
        return result;                                                                                       \
    }

WRAP_STATUS(statfs, const char *, statfs, f_flags, statfs)
WRAP_STATUS(statfs64, const char *, statfs64, f_flags, statfs)
WRAP_STATUS(fstatfs, int, statfs, f_flags, fstatfs)
WRAP_STATUS(fstatfs64, int, statfs64, f_flags, fstatfs)
WRAP_STATUS(statvfs, const char *, statvfs, f_flag, statfs)
WRAP_STATUS(statvfs64, const char *, statvfs64, f_flag, statfs)
WRAP_STATUS(fstatvfs, int, statvfs, f_flag, fstatfs)
WRAP_STATUS(fstatvfs64, int, statvfs64, f_flag, fstatfs)
