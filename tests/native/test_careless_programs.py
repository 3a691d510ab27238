"""A program's own mistakes must not change how it ends, crash chaoskit, or lead to a pass."""

import errno
import subprocess
import textwrap

import pytest

# `bad` points to a page that can't be read, and `unended` is a string that runs into that page. The program prints
# each call with its result and errno. Only the first and the last call are sound.
BAD_POINTERS = r"""
    #define _GNU_SOURCE
    #include <errno.h>
    #include <fcntl.h>
    #include <linux/fs.h>
    #include <spawn.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/ioctl.h>
    #include <sys/mman.h>
    #include <sys/sendfile.h>
    #include <sys/socket.h>
    #include <sys/stat.h>
    #include <sys/syscall.h>
    #include <sys/uio.h>
    #include <unistd.h>

    #define TRY(call) do { errno = 0; long result = (call); printf("%s => %ld %d\n", #call, result, errno); } while (0)

    int main(int count, char **words) {
        long page_bytes = sysconf(_SC_PAGESIZE);
        char *pages = mmap(NULL, 2 * page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        void *bad = pages + page_bytes;
        char *unended = memset(pages + page_bytes - 4, 'x', 4);
        mprotect(bad, page_bytes, PROT_NONE);
        int fd = open("f", O_CREAT | O_RDWR, 0600);
        int unix_socket = socket(AF_UNIX, SOCK_STREAM, 0);
        struct iovec bad_part = {bad, 4};
        char *bad_entry[] = {bad, NULL};
        pid_t child;

        TRY(write(fd, "data", 4));
        TRY(open(bad, O_CREAT | O_WRONLY, 0600));
        TRY(open(NULL, O_CREAT | O_WRONLY, 0600));
        TRY(open(unended, O_CREAT | O_WRONLY, 0600));
        TRY(syscall(SYS_openat2, AT_FDCWD, "f", bad, 24));
        TRY(fopen(bad, "w") ? 0 : -1);
        TRY(mkdir(bad, 0700));
        TRY(unlink(bad));
        TRY(remove(bad));
        TRY(rename(bad, "g"));
        TRY(rename("f", bad));
        TRY(link("f", bad));
        TRY(symlink(bad, "g"));
        TRY(chmod(bad, 0600));
        TRY(truncate(bad, 0));
        TRY(write(fd, bad, 4));
        TRY(pwrite(fd, bad, 4, 0));
        TRY(writev(fd, bad, 2));
        TRY(writev(fd, &bad_part, 1));
        TRY(pwritev(fd, (struct iovec *)bad - 1, 2, 0));
        TRY(sendfile(fd, fd, bad, 4));
        TRY(copy_file_range(fd, bad, fd, NULL, 4, 0));
        TRY(copy_file_range(fd, NULL, fd, bad, 4, 0));
        TRY(ioctl(fd, FICLONERANGE, bad));
        TRY(bind(unix_socket, bad, 20));
        TRY(execve(words[0], words, bad));
        TRY(execve(words[0], words, bad_entry));
        TRY((errno = posix_spawn(&child, words[0], NULL, NULL, words, bad_entry)) ? -1 : 0);

        char *ends_at_the_edge = strcpy(unended, "dir");
        TRY(mkdir(ends_at_the_edge, 0700));
    }
"""


def results_in(output):
    return [line for line in output.splitlines() if " => " in line]


@pytest.mark.parametrize("interposer_name", ["syscall", "preload"])
@pytest.mark.parametrize("options", [[], ["--soak"]], ids=["recorded", "not recorded"])
def test_a_bad_pointer_gives_efault_as_it_does_without_chaoskit(user, compile_c, tmp_path, interposer_name, options):
    program = compile_c(BAD_POINTERS, "-w")
    expected = results_in(subprocess.check_output([program], cwd=tmp_path, text=True))
    assert all(line.endswith(f" => -1 {errno.EFAULT}") for line in expected[1:-1])

    # The library looks only at calls that some rule may concern. These rules concern them all, and never fire.
    rules = ["eio@write:*#1000", "eio@create:*#1000"]
    done = user("inject", *options, "--interposer", interposer_name, *rules, "--", program)
    assert results_in(done.out) == expected


# Under preload, the memory that chaoskit shares is mapped into the program. This program maps it once more, so that
# DAMAGE can stand for a stray pointer that hits a certain part of it. Otherwise it saves a file correctly.
STRAY_WRITER = """
    #include "common/shared.h"
    #include <fcntl.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <unistd.h>

    #define OVERWRITE(field) memset((void *)&(field), 'x', sizeof(field))

    static void *lock_and_end(void *mutex) {
        pthread_mutex_lock(mutex);
        return NULL;
    }

    /* A robust mutex can never be taken again, once it is unlocked after its holder's death without a repair. */
    static void break_mutex(pthread_mutex_t *mutex) {
        pthread_t holder;
        pthread_create(&holder, NULL, lock_and_end, mutex);
        pthread_join(holder, NULL);
        pthread_mutex_lock(mutex);
        pthread_mutex_unlock(mutex);
    }

    /* The supervisor finds a request whose strings have no end. */
    static void garble_request(struct channel *channel, enum request_kind kind) {
        OVERWRITE(channel->request);
        channel->request.kind = kind;
        channel->request.place.path[0] = '/';
        channel->asked++;
    }

    int main(void) {
        int shared_fd = open(getenv(SHARED_VARIABLE), O_RDWR);
        struct shared *memory = mmap(NULL, sizeof *memory, PROT_READ | PROT_WRITE, MAP_SHARED, shared_fd, 0);
        struct channel *channel = &memory->channels[PRELOAD_CHANNEL];
        DAMAGE;
        int fd = open("new", O_CREAT | O_WRONLY, 0600);
        return write(fd, "new", 3) != 3 || fsync(fd) || rename("new", "f") || fsync(open(".", O_RDONLY));
    }
"""
DAMAGES = {
    "the turn's lock": "break_mutex(&memory->turn)",
    "the ring's lock": "break_mutex(&memory->ring_lock)",
    "a changed path": "garble_request(channel, REQUEST_OUTSIDE_ADMIT)",
    "a linked path": "garble_request(channel, REQUEST_OUTSIDE_CROSSED)",
    "a mapped path": "garble_request(channel, REQUEST_MAPPINGS_WATCH)",
    "the kind of a request": "garble_request(channel, 99)",
    "the settings": "OVERWRITE(memory->settings)",
    "the rules": "OVERWRITE(memory->rules)",
    "the ring's position": "OVERWRITE(memory->ring_written)",
    "a record in the ring": "OVERWRITE(memory->ring); memory->ring_written += 1000",
}


@pytest.fixture
def check_with_damage(user, compile_c, faults):
    def check(statement):
        source = f"#define DAMAGE {statement}\n{textwrap.dedent(STRAY_WRITER)}"
        program = compile_c(source, "-D_GNU_SOURCE", f"-I{faults}", "-pthread")
        options = ["--interposer", "preload", "--faults", "kill", "--timeout", "30", "--setup", "echo old > f"]
        return user("check", *options, "--", program)

    return check


def test_without_damage_that_program_passes(check_with_damage):
    assert check_with_damage("").status == 0


@pytest.mark.parametrize("part", DAMAGES)
def test_damage_to_the_shared_memory_is_inconclusive(check_with_damage, part):
    done = check_with_damage(DAMAGES[part])
    assert done.status == 3 and "stray writes into memory that belongs to chaoskit" in done.out + done.err
