"""A mistake on the command line gets a message that names it, and no traceback."""

import subprocess

import pytest


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("run --faults enospace", "Did you mean 'enospc'"),
        ("run --phases rename-curent", "Did you mean 'rename-current'"),
        ("run --mutant trust-link", "Did you mean 'trust-nlink'"),
        ("run --target nothing", "refstore"),
        ("run --faults ,", "empty"),
        ("run --jobs 0", "--jobs"),
        ("run --timeout nan", "seconds"),
        ("run --json no/such/r.json", "no directory"),
        ("check -- no-such-program", "not found"),
        ("check -- ./plain", "chmod +x"),
        ("check --copy missing -- true", "no such file"),
        ("check --setup false -- true", "--setup exits 1"),
        ("check --faults pause -- true", "`run` or `inject`"),
        ("check --ack ( -- true", "regular expression"),
        ("check --allow partial -- true", "partial-file"),
        ("check --verify true --observe true -- true", "not both"),
        ("check", "CMD"),
        ("repro nonsense", "FAULT@PHASE"),
        ("repro kill@rename-curent", "Did you mean 'rename-current'"),
        ("repro --from plain kill@x", "cannot read the report"),
        ("repro --from future.json kill@x", "Upgrade"),
        ("inject kill@write:f#1", "after --"),
        ("inject kill@write -- true", "FAULT@OP:PATH#N"),
        ("list mutant", "mutants"),
    ],
)
def test_bad_input_gets_one_message_with_the_remedy(user, line, advice):
    user.write("plain", "not a program")
    user.write("future.json", '{"schema": 2}')
    done = user(*line.split())
    assert done.status == 2 and advice in done.err


DENY_PTRACE = """
    #include <linux/filter.h>
    #include <linux/seccomp.h>
    #include <sys/prctl.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    int main(int count, char **words) {
        struct sock_filter code[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_ptrace, 0, 1),
            BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code});
        return execvp(words[1], words + 1);
    }
"""


@pytest.mark.parametrize("line", ["check -- touch f", "run", "doctor"])
def test_denied_ptrace_is_explained(user, compile_c, line):
    command = [compile_c(DENY_PTRACE), "chaoskit", *line.split()]
    done = subprocess.run(command, cwd=user.home, env=user.env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 4 and "SYS_PTRACE" in done.stdout + done.stderr and "Traceback" not in done.stderr
