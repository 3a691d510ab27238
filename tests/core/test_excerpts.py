"""A failure is shown by its message and the user's own frames."""

import subprocess
import sys

import pytest

from chaoskit.core.excerpts import excerpt


def test_a_python_traceback_loses_the_frames_of_the_standard_library(tmp_path):
    (tmp_path / "checker.py").write_text("import json\ndef load():\n    return json.loads('')\nload()\n")
    errors = subprocess.run([sys.executable, "checker.py"], cwd=tmp_path, capture_output=True).stderr
    shown = excerpt(errors)
    assert "line 3, in load" in shown and "line 4, in <module>" in shown and "decoder.py" not in shown
    assert shown.splitlines()[-1].startswith("json.decoder.JSONDecodeError: Expecting value")


@pytest.mark.parametrize(
    ("message", "library", "own"),
    [
        ("SyntaxError: bad JSON", "    at Module._load (node:internal/loader:9:1)", "    at load (/app/check.js:3:5)"),
        (
            "java.io.EOFException: cut",
            "    at java.base/java.io.In.read(In.java:9)",
            "    at a.C.main(C.java:3)",
        ),
        ("panic: bad page", "    /usr/lib/go-1.19/src/os/file.go:9 +0x1d", "    /app/check.go:3 +0x25"),
    ],
    ids=["node", "java", "go"],
)
def test_a_message_that_comes_before_a_long_stack_is_kept(message, library, own):
    output = "\n".join(["noise", message, *[library] * 5, own, *[library] * 20, "", "the runtime's last words"])
    assert excerpt(output.encode()).splitlines() == [message, own]


def test_other_output_is_shown_by_its_last_lines():
    assert excerpt("\n".join(map(str, range(20))).encode()).split() == list(map(str, range(12, 20)))
