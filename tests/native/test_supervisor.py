"""Corners of the supervisor that no program can reach on purpose. Each test links one file against stand-ins."""


def test_a_line_that_is_too_long_for_the_control_socket_is_cut(printed_by):
    source = r"""
        #include "supervisor/control.c"

        void trace_flush(void) {}

        int main(void) {
            int ends[2];
            char lines[40000] = "";
            socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
            control_open(ends[0]);
            control_send("%030000d", 0);
            control_send("next");
            close(ends[0]);
            recv(ends[1], lines, sizeof lines - 1, MSG_WAITALL);
            fputs(lines, stdout);
        }
    """
    cut, following = printed_by(source)
    assert set(cut) == {"0"} and len(cut) < 30000 and following == "next"


def test_a_path_that_there_is_no_memory_to_remember_ends_it_with_a_message(run_c):
    source = """
        #include <string.h>
        #define strdup(text) NULL
        #include "common/pattern.c"
        #include "common/root.c"
        #include "supervisor/admission.c"
        #include "supervisor/fatal.c"

        struct settings settings;
        int list_append(char list[LIST_BYTES], const char *item) { return -1; }
        void trace_note(enum op_kind kind, const char *text, uint64_t number) {}
        void control_send(const char *format, ...) {}
        void injection_kill_all(void) {}
        bool process_tree_is_dying(void) { return false; }
        bool locate_path(pid_t tid, int fd, const char *path, bool follows, struct place *place) { return false; }

        int main(void) {
            add_path(&noted_paths, "/elsewhere");
        }
    """
    done = run_c(source)
    assert done.returncode == 1 and "cannot remember the path /elsewhere" in done.stderr
