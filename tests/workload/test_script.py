"""A helper is run without a shell only where that can make no difference."""

import shutil

import pytest

from chaoskit.workload.script import Script

CAT = shutil.which("cat")


def test_a_compiled_program_with_plain_arguments_needs_no_shell():
    assert Script(f"{CAT} -n  data/f.txt").command == [CAT, "-n", "data/f.txt"]


@pytest.mark.parametrize(
    "text",
    [
        "cat f",
        "/no/such/program",
        "/usr",
        *(f"{CAT} {rest}" for rest in ("*", "$F", "~", "'f'", "f # g", "<f", "f\nls")),
    ],
)
def test_any_other_text_is_left_to_the_shell(text):
    assert Script(text).command == ["/bin/sh", "-c", text]


def test_so_is_a_script_whose_interpreter_may_be_missing(tmp_path):
    script = tmp_path / "check"
    script.write_text("#!/no/such/shell\n")
    script.chmod(0o755)
    assert Script(str(script)).command[0] == "/bin/sh"
