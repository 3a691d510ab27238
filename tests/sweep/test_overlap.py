"""A sync secures what was done before it began, and only once it has returned. Nor does it hold up other calls."""

import pytest

from tests.sweep.test_shortcuts import report_of

THREADS = r"""
    #include <fcntl.h>
    #include <pthread.h>
    #include <stdio.h>
    #include <string.h>
    #include <unistd.h>
    #define IS(name) (strcmp(words[1], name) == 0)
    static int fd;
    static void *sync_file(void *unused) { if (fsync(fd)) _exit(1); return unused; }
    int main(int count, char **words) {
        pthread_t thread;
        fd = open("t", O_WRONLY | O_CREAT, 0644);
        write(fd, "new", 3);
        if (!IS("writes-late")) write(fd, "\n", 1);
        pthread_create(&thread, 0, sync_file, 0);
        usleep(30000);
        if (IS("writes-late")) { write(fd, "\n", 1); }
        if (!IS("renames-early")) pthread_join(thread, 0);
        return rename("t", "f") || fsync(open(".", O_RDONLY));
    }
"""
URING = r"""
    #include <fcntl.h>
    #include <liburing.h>
    #include <stdio.h>
    #include <string.h>
    #define IS(name) (strcmp(words[1], name) == 0)
    static struct io_uring ring;
    static char data[] = "new\n";
    static struct io_uring_sqe *next(void) {
        struct io_uring_sqe *request = io_uring_get_sqe(&ring);
        memset(request, 0, sizeof *request);
        return request;
    }
    static int finish(int count) {
        int has_failed = 0;
        io_uring_submit(&ring);
        for (struct io_uring_cqe *done; count--; io_uring_cqe_seen(&ring, done)) {
            io_uring_wait_cqe(&ring, &done);
            has_failed |= done->res < 0 || (done->user_data && done->res != 4);
        }
        return has_failed;
    }
    static int save_in_one_chain(void) {
        struct io_uring_sqe *steps[] = {next(), next(), next(), next(), next(), next()};
        io_uring_register_files(&ring, &(int){-1}, 1);
        io_uring_prep_openat_direct(steps[0], AT_FDCWD, "t", O_WRONLY | O_CREAT | O_EXCL, 0644, 0);
        io_uring_prep_write(steps[1], 0, data, 4, 0);
        io_uring_prep_fsync(steps[2], 0, 0);
        io_uring_prep_close_direct(steps[3], 0);
        io_uring_prep_renameat(steps[4], AT_FDCWD, "t", AT_FDCWD, "f", 0);
        io_uring_prep_fsync(steps[5], open(".", O_RDONLY), 0);
        for (int i = 0; i < 5; i++) steps[i]->flags = IOSQE_IO_LINK | (i == 1 || i == 2 ? IOSQE_FIXED_FILE : 0);
        steps[1]->user_data = 1;
        return finish(6);
    }
    int main(int count, char **words) {
        struct io_uring_sqe *request;
        if (IS("polled") && io_uring_queue_init(8, &ring, IORING_SETUP_SQPOLL) == 0) return 2;
        if (io_uring_queue_init(8, &ring, 0)) return 2;
        if (IS("one-chain")) return save_in_one_chain();
        int fd = open(IS("outside") ? words[2] : "t", IS("outside") ? O_RDONLY : O_WRONLY | O_CREAT, 0644);
        if (IS("outside")) return io_uring_prep_unlinkat(next(), AT_FDCWD, words[2], 0), finish(1);
        int fixed = IS("registered") ? IOSQE_FIXED_FILE : 0;
        if (fd < 0 || (fixed && io_uring_register_files(&ring, &fd, 1))) return 1;
        if (fixed && io_uring_register_buffers(&ring, &(struct iovec){data, 4}, 1)) return 1;
        request = next();
        if (fixed) io_uring_prep_write_fixed(request, 0, data, 4, 0, 0);
        else io_uring_prep_write(request, fd, data, 4, 0);
        request->flags = fixed | (IS("unlinked") ? 0 : IOSQE_IO_LINK);
        request->user_data = 1;
        io_uring_prep_fsync(request = next(), fixed ? 0 : fd, 0);
        request->flags = fixed;
        if (IS("unawaited")) io_uring_submit(&ring);
        else if (IS("other-link")) io_uring_prep_nop(request = next()), request->flags = IOSQE_IO_LINK;
        else if (finish(2)) return 1;
        io_uring_prep_renameat(request = next(), AT_FDCWD, "t", AT_FDCWD, "f", 0);
        request->flags = IOSQE_IO_LINK;
        io_uring_prep_fsync(next(), open(".", O_RDONLY), 0);
        return finish(IS("unawaited") ? 4 : IS("other-link") ? 5 : 2);
    }
"""
AIO = r"""
    #include <fcntl.h>
    #include <linux/aio_abi.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    #define IS(name) (strcmp(words[1], name) == 0)
    static aio_context_t context;
    static int submit(struct iocb *request) { return syscall(SYS_io_submit, context, 1, &request) != 1; }
    static int fails(long expected) {
        struct io_event event;
        return syscall(SYS_io_getevents, context, 1, 1, &event, NULL) != 1 || event.res != expected;
    }
    int main(int count, char **words) {
        int fd = open("t", O_WRONLY | O_CREAT, 0644);
        struct iocb write = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = fd, .aio_nbytes = 4};
        write.aio_buf = (long)"new\n";
        struct iocb sync = {.aio_lio_opcode = IOCB_CMD_FSYNC, .aio_fildes = fd};
        if (fd < 0 || syscall(SYS_io_setup, 8, &context) || submit(&write)) return 1;
        if (fails(4) && !IS("unchecked")) return 1;
        if (submit(&sync) || (!IS("unawaited") && fails(0))) return 1;
        return rename("t", "f") || fsync(open(".", O_RDONLY));
    }
"""


def failing_faults(report):
    assert report.verdict != "inconclusive", (report.reasons, [trial.reason for trial in report.trials])
    return {trial.id.partition("@")[0] for trial in report.trials if trial.verdict == "violation"}


def test_a_race_with_another_threads_sync_shows(tmp_path, compile_c):
    program = compile_c(THREADS, "-pthread")

    def report_for(mistake, **options):
        return report_of(tmp_path, f"exec {program} {mistake}", faults=["power-loss"], **options)

    assert failing_faults(report_for("none")) == set()
    assert failing_faults(report_for("writes-late"))
    for options in ({}, {"observe": "cat f"}, {"interposer": "preload"}):
        assert "power-loss:slow-sync" in failing_faults(report_for("renames-early", **options))


def test_a_race_is_reproduced(user, compile_c):
    done = user(
        "check", "--faults=power-loss", "--setup", "echo old > f", compile_c(THREADS, "-pthread"), "renames-early"
    )
    assert user("repro", next(each for each in done.findings if "slow-sync" in each)).status == 1


def test_io_uring_is_traced_and_faulted(tmp_path, compile_c):
    program = compile_c(URING, "-luring")
    for variant in ("linked", "registered", "polled", "one-chain"):
        report = report_of(tmp_path, f"exec {program} {variant}", faults=["kill", "eio", "short-write", "power-loss"])
        assert failing_faults(report) == set() and "eio@fsync:t#1" in [trial.id for trial in report.trials]
        assert any("SQPOLL" in warning for warning in report.warnings) == (variant == "polled")
    for variant in ("unlinked", "unawaited", "other-link"):
        assert failing_faults(report_of(tmp_path, f"exec {program} {variant}", faults=["power-loss"]))


@pytest.mark.parametrize("role", ["program", "helper"])
def test_io_uring_does_not_get_past_the_fence(tmp_path, compile_c, role):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/f").touch()
    removal = f"{compile_c(URING, '-luring')} outside {tmp_path}/real/f"
    script, setup = (f"{removal} && touch f", "true") if role == "program" else ("touch f", removal)
    report = report_of(tmp_path, script, setup, faults=["kill"])
    assert report.watched == [f"{tmp_path}/real"] and report.trials and (tmp_path / "real/f").exists()


def test_linux_aio_is_traced_and_faulted(tmp_path, compile_c):
    program = compile_c(AIO)
    # A sync that is not awaited may also have failed, which shows when the power goes after that error.
    for variant, faults in (("right", set()), ("unchecked", {"eio"}), ("unawaited", {"power-loss", "eio"})):
        report = report_of(tmp_path, f"exec {program} {variant}", faults=["kill", "eio", "power-loss"])
        assert {fault.partition(":")[0] for fault in failing_faults(report)} == faults
