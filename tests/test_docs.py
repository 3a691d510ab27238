"""Runs the examples in the manual.

A block whose language is followed by a file's name is a file that the later examples of its page can use. In a console
block, `...` stands for any lines or any part of one, and a line `^C` is a Ctrl-C once the lines above it have come.
"""

import os
import re
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
READ_IN_ONE_GO = ("tutorial.md",)  # Each step of these goes on in the directory that the last one has left.
AUTHOR = {f"GIT_{role}_{key}": "me" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}


class Block(NamedTuple):
    language: str
    word: str
    text: str

    @property
    def is_a_file(self):
        return "." in self.word

    @property
    def is_an_example(self):
        return self.language == "console" or (self.language == "python" and self.word in ("", "pytest"))


def example(*blocks):
    """An example that has files is a whole program, and takes seconds."""
    commands = "".join(block.text for block in blocks if not block.is_a_file)
    text = commands + "".join(block.text for block in blocks if block.is_a_file and block.word in commands)
    marks = [pytest.mark.needs(*re.findall(r"redis-server|fusermount|etcdctl|etcd|psql", text))]
    if any(block.word == "root" for block in blocks):
        marks.append(pytest.mark.root)
    if len(blocks) > 1:
        marks.append(pytest.mark.slow)
    return pytest.param(blocks, marks=marks)


def examples_of(page):
    blocks = [Block(*found) for found in re.findall(r"```(\w+) ?(\S*)\n(.*?)```", page.read_text(), re.DOTALL)]
    if page.name in READ_IN_ONE_GO:
        return [example(*blocks)]
    return [
        example(*(earlier for earlier in blocks[:index] if earlier.is_a_file), block)
        for index, block in enumerate(blocks)
        if block.is_an_example
    ]


EXAMPLES = {f"{page.name}-{number}": each for page in PAGES for number, each in enumerate(examples_of(page), 1)}


def pattern_for(shown):
    lines = ((line, ".*".join(map(re.escape, line.split("...")))) for line in shown.splitlines())
    return "".join(r"(.*\n)*" if line == "..." else f"{escaped}\n" for line, escaped in lines)


def run(user, *command, interrupt_after=None):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    printed = ""
    with subprocess.Popen(command, cwd=user.home, env=user.env | AUTHOR, **options) as process:
        for line in process.stdout:
            printed += line
            if interrupt_after and re.fullmatch(interrupt_after, printed):
                os.killpg(process.pid, signal.SIGINT)
                interrupt_after = None
    return process.returncode, printed


def type_commands(user, text):
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        before, interrupts, after = shown.partition("^C\n")
        _, printed = run(user, "sh", "-c", command, interrupt_after=pattern_for(before) if interrupts else None)
        assert re.fullmatch(pattern_for(before + after), printed), f"$ {command}\n{printed}"


@pytest.mark.parametrize("blocks", EXAMPLES.values(), ids=EXAMPLES)
def test_the_example_does_what_it_shows(user, blocks):
    user.env.pop("COLUMNS")
    for block in blocks:
        if block.is_a_file:
            user.write(block.word, block.text)
        elif block.language == "console":
            type_commands(user, block.text)
        elif block.word == "pytest":
            status, printed = run(user, "pytest", str(user.write("test_example.py", block.text)))
            assert status == 0, printed
        else:
            assert run(user, "python", "-c", block.text) == (0, "")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{name}#{anchor}"
