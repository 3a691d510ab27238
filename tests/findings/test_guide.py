"""`chaoskit list kinds` and the manual explain each kind and cause, with examples that really show them."""

import shlex
from pathlib import Path

import pytest

from chaoskit.project.requests import kinds_of_finding
from chaoskit.report import guide

ENTRIES = guide.entries()
PAGE = Path(__file__).parents[2] / "docs/kinds.md"


def test_a_script_gets_the_names_and_a_person_the_explanations(user):
    done = user("list", "kinds")
    assert set(done.out.splitlines()) == kinds_of_finding().keys() == ENTRIES.keys()
    assert all(done.err.count(label) == len(ENTRIES) for label in ("  what: ", "  cure: "))


def test_the_manual_says_the_same():
    page = " ".join(PAGE.read_text().split())
    for name, entry in ENTRIES.items():
        parts = (f"### `{name}`", entry.what, entry.command.strip() or entry.example, entry.cure)
        assert all(part and part in page for part in parts), name


@pytest.mark.parametrize("name", [name for name, entry in ENTRIES.items() if entry.command])
def test_the_example_shows_it_and_nothing_else(user, name):
    done = user(*shlex.split(ENTRIES[name].command)[1:])
    assert done.out.count("VIOLATION  ") == 1, done.out
    assert f"({name})" in done.out or name in {finding["kind"] for finding in done.findings.values()}, done.out
