/* Resolves addresses to files, through /proc/PID/maps and /proc/PID/map_files. */
#include "hidden.h"
#include "kernel.h"
#include "locate.h"
#include "op.h"
#include "root.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* This is one line of /proc/PID/maps. */
struct mapping {
    uint64_t start, end, offset, inode;
};

static FILE *open_maps(pid_t tid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/maps", tid);
    int fd = kernel_open(path, O_RDONLY);
    if (fd < 0)
        return NULL;
    FILE *maps = fdopen(fd, "r");
    if (!maps) {
        kernel_close(fd);
        note_hidden(HIDDEN_BY_LACK_OF_MEMORY);
    }
    return maps;
}

static bool read_next_shared_mapping(FILE *maps, struct mapping *mapping) {
    char line[PATH_MAX + 256], permissions[5] = "";
    while (fgets(line, sizeof line, maps)) {
        int fields = sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64, &mapping->start,
                            &mapping->end, permissions, &mapping->offset, &mapping->inode);
        if (fields == 5 && permissions[3] == 's')
            return true;
    }
    return false;
}

/* Returns false unless the mapping is of a stored file that was opened for writing. No other can be stored
 * to, and msync does nothing for one. The link in /proc has the mode that the file was opened with. */
static bool describe_mapped_file(pid_t tid, const struct mapping *mapping, struct place *place) {
    char link[96];
    struct stat opened;
    snprintf(link, sizeof link, "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, tid, mapping->start, mapping->end);
    if (lstat(link, &opened) != 0 || !(opened.st_mode & S_IWUSR) || !locate_read_link(link, place->path) ||
        place->path[0] != '/')
        return false;
    place->exists = true;
    place->parent = 0;
    place->status = (struct stat){.st_ino = mapping->inode, .st_mode = S_IFREG};
    locate_drop_deleted_suffix(place);
    strcpy(place->access_path, place->path);
    if (lstat(place->access_path, &opened) == 0 && opened.st_ino == mapping->inode)
        place->status = opened;
    else /* It has lost its name, so its directory must tell which volume it is on. */
        *strrchr(place->access_path, '/') = '\0';
    root_claim(place);
    root_make_absolute(place->path, place->access_path);
    return place->inside || root_shares_device(&place->status);
}

bool locate_mapping(pid_t tid, uint64_t address, uint64_t length, struct place *place,
                    struct file_range *range) {
    FILE *maps = open_maps(tid);
    if (!maps)
        return false;
    uint64_t end_address = address + block_ceiling(length);
    *range = (struct file_range){0};
    for (struct mapping mapping; read_next_shared_mapping(maps, &mapping);) {
        uint64_t from = larger(mapping.start, address);
        uint64_t to = smaller(mapping.end, end_address);
        if (from >= to)
            continue;
        uint64_t file_offset = mapping.offset + (from - mapping.start);
        if (range->length == 0) {
            if (!describe_mapped_file(tid, &mapping, place))
                continue;
            range->offset = file_offset;
        }
        /* The kernel splits a mapping whose parts differ in protection, so neighbours are joined again. */
        if (mapping.inode == place->status.st_ino && file_offset == range->offset + range->length) {
            range->length += to - from;
            range->end_address = to;
        } else {
            break;
        }
    }
    fclose(maps);
    return range->length > 0;
}
