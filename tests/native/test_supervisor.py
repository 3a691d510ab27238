"""Corners of the supervisor that no program can reach on purpose. Each test links one file against stand-ins."""


def test_a_line_that_is_too_long_for_the_control_socket_is_cut(printed_by):
    source = r"""
        #include "supervisor/control.c"

        void trace_flush(void) {}

        int main(void) {
            int ends[2];
            char lines[4096] = "";
            socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
            control_open(ends[0]);
            control_send("%0200d", 0);
            control_send("next");
            close(ends[0]);
            recv(ends[1], lines, sizeof lines - 1, MSG_WAITALL);
            fputs(lines, stdout);
        }
    """
    assert printed_by(source) == ["0" * 127, "next"]


def test_a_path_that_there_is_no_memory_to_remember_ends_it_with_a_message(run_c):
    source = """
        #include <string.h>
        #define strdup(text) NULL
        #include "common/root.c"
        #include "supervisor/outside.c"

        struct shared *shared;
        void trace_note(enum op_kind kind, const char *text, uint64_t number) {}

        int main(void) {
            outside_changed("/elsewhere");
        }
    """
    done = run_c(source)
    assert done.returncode == 1 and "cannot remember the path /elsewhere" in done.stderr
