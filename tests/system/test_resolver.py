"""Which words of a command are taken from the user's directory. In the expected commands, @ stands for it."""

import pytest

from chaoskit.system.resolver import Resolver


@pytest.fixture
def resolver(tmp_path):
    for name in ("save.py", "data.py", "copied.py", "my tool"):
        (tmp_path / name).touch(0o755)
    return Resolver(tmp_path, {"copied.py"})


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("sh save.py data.py", "sh @/save.py data.py"),
        ("env A=1 sh -e save.py", "env A=1 sh -e @/save.py"),
        ("./save.py data.py", "@/save.py data.py"),
        ("sh copied.py data.py", "sh copied.py data.py"),
        ("sed -i s/a/b/ data.py", "sed -i s/a/b/ data.py"),
        ("env python -X dev save.py data.py", "env python -X dev @/save.py data.py"),
        ("sh -c", "sh -c"),
        ("env python -m tool data.py", "env python -m tool data.py"),
    ],
)
def test_only_the_program_and_its_script_are_taken_from_the_user(resolver, tmp_path, typed, expected):
    assert resolver.command(typed.split()) == expected.replace("@", str(tmp_path)).split()


def test_the_same_holds_inside_a_shell_command(resolver, tmp_path):
    script = "'./my tool' data.py > data.py && python save.py; echo 'a; ./save.py'"
    expected = f"'{tmp_path}/my tool' data.py > data.py && python {tmp_path}/save.py; echo 'a; ./save.py'"
    assert resolver.command(["sh", "-c", script]) == ["sh", "-c", expected]


def test_a_script_is_found_inside_a_quoted_substitution(resolver, tmp_path):
    script = """test "$(sh save.py data.py)" = '$(sh save.py)' -a "\\$(sh save.py)" = "$((1 + 2))" """
    assert resolver.shell(script) == script.replace("save.py", f"{tmp_path}/save.py", 1)


def test_a_checker_that_misses_a_file_of_the_users_is_told_to_copy_it(user):
    user.write("good", "old\n")
    words = ("--setup", "echo old > f", "--verify", "cmp f good", "--", "sh", "-c", "cp f t; mv t f")
    assert "If it needs your good, give --copy good." in user("check", *words).out
    assert "give --copy" not in user("check", "--copy", "good", *words).out
