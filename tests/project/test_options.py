"""An option is declared once, and must mean the same on the command line, in chaoskit.toml and in `Check`."""

import inspect
import json
import os
import socket
import sys

import pytest

from chaoskit import Check, Violation
from chaoskit.api.checks import definition_of
from chaoskit.core.request import CheckRequest
from chaoskit.project.options import options_of, project_options_of

# Between them these give every option of `check` a value other than its default.
SERVER = {
    "copy": ["seed"],
    "setup": "true",
    "observe": "cat f",
    "ack": "ok",
    "ready": "true",
    "client": "false",
    "offline": True,
    "promise": "atomic",
    "allow": ["hang", "torn-append"],
    "faults": ["kill", "power-loss"],
    "real-kills": True,
    "reads": True,
    "again": True,
    "jobs": 3,
    "max-memory": "1G",
    "seed": 7,
    "model": "posix",
    "block": 512,
    "depth": 2,
    "states": 5,
    "timeout": 20.5,
    "budget": 30,
    "interposer": "preload",
}
SETS = [
    SERVER,
    {"verify": "true"},
    {"per-file": True},
    {
        "watch": [os.path.realpath(os.path.dirname(json.__file__))],
        "home": True,
        "ignore": ["*.log"],
        "user": str(os.getuid()),
    },
]


def test_the_sets_cover_every_option():
    assert {name for each in SETS for name in each} == set(project_options_of(CheckRequest))
    assert set(options_of(CheckRequest)) - set(project_options_of(CheckRequest)) == {"shard"}


def flags_of(options):
    for name, value in options.items():
        if value is True:
            yield f"--{name}"
        else:
            yield from (f"--{name}={each}" for each in (value if isinstance(value, list) else [value]))


@pytest.mark.parametrize("options", SETS, ids=range(len(SETS)))
def test_the_three_ways_to_give_options_make_one_request(user, monkeypatch, options):
    user.write("seed", "")
    typed = user("check", *flags_of(options), "--", "true").report["request"]

    keys = "".join(f"{name} = {json.dumps(value)}\n" for name, value in options.items())
    user.write("chaoskit.toml", f"[checks.c]\ncommand = ['true']\n{keys}")
    user("suite", "--out", "out")
    from_the_file = json.loads((user.home / "out/c.json").read_text())["request"]

    monkeypatch.chdir(user.home)
    declared = project_options_of(CheckRequest)
    arguments = {declared[name].keyword: value for name, value in options.items()}
    inspect.signature(Check).bind(["true"], **arguments)
    from_python = definition_of(Check(["true"], **arguments)).request

    for name in options.keys() - {"copy"}:
        field = declared[name].field
        assert typed[field] == from_the_file[field] == getattr(from_python, field) != declared[name].default
    copies = [[each["name"] for each in request["copies"]] for request in (typed, from_the_file)]
    assert copies == [[each.name for each in from_python.copies]] * 2


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("model", "posx", "posix"), ("block", 100, "512"), ("max-memory", "lots", "500M"), ("depth", 3, "2")],
)
def test_a_wrong_value_is_refused_in_all_three(user, name, value, message):
    typed = user("check", f"--{name}={value}", "--", "true")
    user.write("chaoskit.toml", f"[checks.c]\ncommand = ['true']\n{name} = {json.dumps(value)}")
    from_the_file = user("suite")
    assert typed.status == from_the_file.status == 2
    assert message in typed.err and message in from_the_file.err and f"checks.c.{name}: " in from_the_file.err
    with pytest.raises(ValueError, match=message):
        Check(["true"], **{name.replace("-", "_"): value})


def test_check_takes_no_unknown_keyword():
    with pytest.raises(TypeError, match="budget"):
        Check(["true"], budget=1)


SERVER_CODE = """
    import os, socket, sys
    with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as listener, open("f", "r+b", 0) as file:
        while True:
            with listener.accept()[0] as caller:
                if data := caller.recv(9).strip(b"?"):
                    os.pwrite(file.fileno(), data, 0)
                    if sys.argv[2] == "sync":
                        os.fsync(file.fileno())
                caller.send(os.pread(file.fileno(), 9, 0))
"""


def ask(message):
    with socket.create_connection(("127.0.0.1", int(os.environ["CHAOSKIT_PORT"]))) as connection:
        connection.send(message)
        return connection.recv(9)


def test_a_server_is_driven_and_observed_by_functions(user):
    def server_check(how):
        return Check(
            [sys.executable, "-IS", user.write("server.py", SERVER_CODE), "{port}", how],
            setup="printf old > f",
            ready="bash -fc 'echo -n ? > /dev/tcp/127.0.0.1/$CHAOSKIT_PORT'",
            client=lambda directory: ask(b"new"),
            observe=lambda directory: ask(b"?"),
            faults=["power-loss"],
        )

    assert server_check("sync").run().verdict == "pass"
    with pytest.raises(Violation, match="ack-before-sync"):
        server_check("never").run()


@pytest.mark.parametrize("disk", ["real", "fake"])
def test_check_crashes_the_recovery_too(request, disk):
    def save(directory):
        (directory / "other").touch()

    def rewrite_on_opening(directory):
        text = (directory / "f").read_text()
        (directory / "f").write_text(text)
        return text == "kept" and not any(path.read_bytes() for path in directory.glob("other"))

    def check(depth):
        setup = lambda directory: (directory / "f").write_text("kept")  # noqa: E731
        return Check(save, setup=setup, verify=rewrite_on_opening, faults=["power-loss"], depth=depth)

    run = Check.run if disk == "real" else request.getfixturevalue("fake_disk").run
    assert run(check(1)).verdict == "pass"
    with pytest.raises(Violation, match="recovery starts"):
        run(check(2))
