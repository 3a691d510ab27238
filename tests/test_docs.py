"""Runs the examples in the manual. In a console block, `...` stands for any lines, or any part of one."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A bash block with a name is a file that the examples may run.
SCRIPTS = dict(each for page in PAGES for each in re.findall(r"```bash (\S+)\n(.*?)```", page.read_text(), re.DOTALL))


def marks_for(text, root):
    text += "".join(script for name, script in SCRIPTS.items() if name in text)
    needs = pytest.mark.needs(*re.findall(r"redis-server|fusermount|etcdctl|etcd", text))
    return [needs, pytest.mark.root] if root else [needs]


EXAMPLES = {
    f"{page.name}-{number}": pytest.param(language, text, marks=marks_for(text, root))
    for page in PAGES
    for number, (language, root, text) in enumerate(
        re.findall(r"```(console|python pytest|python)( root)?\n(.*?)```", page.read_text(), re.DOTALL), 1
    )
}


def run(user, *command):
    user.env.pop("COLUMNS", None)
    done = subprocess.run(
        command, cwd=user.home, env=user.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return done.returncode, done.stdout


@pytest.mark.parametrize(("language", "text"), EXAMPLES.values(), ids=EXAMPLES)
def test_the_example_does_what_it_shows(user, language, text):
    if language == "python":
        assert run(user, "python", "-c", text) == (0, "")
        return
    if language == "python pytest":
        status, printed = run(user, "pytest", str(user.write("test_example.py", text)))
        assert status == 0, printed
        return
    for name, script in SCRIPTS.items():
        user.write(name, script)
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        lines = ((line, ".*".join(map(re.escape, line.split("...")))) for line in shown.splitlines())
        pattern = "".join(r"(.*\n)*" if line == "..." else f"{escaped}\n" for line, escaped in lines)
        printed = run(user, "sh", "-c", command)[1]
        assert re.fullmatch(pattern, printed), printed
