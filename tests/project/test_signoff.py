"""Tests `signoff`, `report` and waivers.

A real nightly run takes a quarter of an hour, so most of these start from a made-up one of the same shape.
"""

import datetime
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from chaoskit.core.request import RunRequest
from chaoskit.core.result import Finding, Report, Trial, Usage
from chaoskit.core.schedule import fault_name_in
from chaoskit.project import stored
from chaoskit.project.config import Gates
from chaoskit.project.provenance import provenance

NOW = datetime.datetime.now(datetime.UTC)
FIGURES = {
    "load:health": {"samples": 601},
    "load:isolation": {"completed": 10000},
    "load:reads-during-io": {"paused_operations": 50},
    "load:stress": {"writes": 90000},
}
ROUNDS = [f"explore:{seed}" for seed in range(1, 31)]
IDS = [
    *(f"{fault}@write-blob" for fault in (*Gates().faults, "eio")),
    "scenario:protocol",
    *FIGURES,
    "mutant:m",
    *ROUNDS,
]


def trial(id, verdict="pass"):
    fault = fault_name_in(id)
    return Trial(
        id=id,
        fault=fault,
        phase="write-blob" if fault else None,
        fired=True,
        verdict=verdict,
        finding=Finding(kind="lost-write", detail="gone") if verdict == "violation" else None,
        measures=FIGURES.get(id, {}),
        usage=Usage(wall_s=10),
    )


def nightly(request=None, changed=None, **fields):
    """Gives the JSON of a passing nightly run. `changed` has other trials by id, or None for a trial to leave out."""
    trials_by_id = {id: trial(id) for id in IDS} | (changed or {})
    trials = [made for made in trials_by_id.values() if made]
    report = Report(
        verdict="violation" if any(made.finding for made in trials) else "pass",
        request=replace(RunRequest(target="refstore", profile="nightly"), **(request or {})),
        trials=trials,
        planned=IDS,
        started=NOW,
        provenance=provenance(Path("/tmp"), []),
    )
    return stored.encode(replace(report, **fields))


def test_a_full_run_is_accepted_and_every_later_edit_is_found(user):
    report = user.write("r.json", nightly())
    done = user("signoff", "r.json")
    assert done.status == 0 and "601/601" in done.out and "no cryptographic signature" in done.out.splitlines()[-3]
    for path, old, new in (
        (report, "90000", "90001"),
        (user.home / "signoff.md", "601", "602"),
        (user.home / "signoff.json", "601", "602"),
    ):
        assert user("signoff", "--verify").status == 0
        text = path.read_text()
        path.write_text(text.replace(old, new))
        assert f"{path.name} has been edited" in user("signoff", "--verify").out
        path.write_text(text)
    user.write("chaoskit.toml", "gates.faults = ['kill']")
    assert user("signoff", "--verify").status == 1


# Each flaw comes with the gate that must refuse it, and a function that makes a report with that flaw.
REFUSED = {
    "quick": ("full-run", lambda: nightly({"profile": "quick"})),
    "mutant": ("full-run", lambda: nightly({"mutant": "m"})),
    "filtered": ("full-run", lambda: nightly({"phases": ["write-blob"]})),
    "cut": ("full-run", lambda: nightly({"budget_s": 5}, untried=1)),
    "cell missing": ("cells:fsync-loss", lambda: nightly(changed={"fsync-loss@write-blob": None})),
    "cell unfired": ("cells:kill", lambda: nightly(changed={IDS[0]: replace(trial(IDS[0]), fired=False)})),
    "other fault": ("other-trials", lambda: nightly(changed={"eio@write-blob": trial("eio@write-blob", "violation")})),
    "shard missing": ("shards", lambda: nightly({"shard": (1, 2)})),
    "edited": ("intact", lambda: nightly().replace("90000", "90001")),
    "stale": ("fresh", lambda: nightly(started=NOW - datetime.timedelta(8))),
    "other build": ("fresh", lambda: nightly(provenance=replace(provenance(Path("/tmp"), []), build="0"))),
    "few samples": (
        "load:health",
        lambda: nightly(changed={"load:health": replace(trial("load:health"), measures={"samples": 600})}),
    ),
    "failed round": ("explore", lambda: nightly(changed={"explore:99": trial("explore:99", "violation")})),
    "no rounds": ("explore", lambda: nightly(changed=dict.fromkeys(ROUNDS))),
    "short rounds": ("explore", lambda: nightly(changed={id: replace(trial(id), usage=Usage(1)) for id in ROUNDS})),
    "own script": (
        "scenarios",
        lambda: nightly(changed={"case:test_x": trial("case:test_x", "violation")}, planned=[*IDS, "case:test_x"]),
    ),
    "survivor": ("mutants", lambda: nightly(changed={"mutant:m": trial("mutant:m", "inconclusive")})),
}


@pytest.mark.parametrize("flaw", REFUSED)
def test_a_flaw_is_refused_by_its_gate(user, flaw):
    gate, make = REFUSED[flaw]
    user.write("r.json", make())
    done = user("signoff", "r.json")
    assert done.status in (1, 3) and f"REFUSED by {gate}" in done.out, done.out


@pytest.mark.needs("git")
def test_a_project_is_signed_off_only_from_its_clean_commit(user):
    def git(*words):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@localhost", *words], cwd=user.home, check=True)

    user("init")
    user("suite", "nightly")
    assert "no git commit" in user("signoff").out
    for words in (["init", "-q"], ["add", "chaoskit.toml"], ["commit", "-qm", "1"]):
        git(*words)
    user("suite", "nightly")
    user("suite", "quick")
    assert user("signoff").status == 0
    git("commit", "--allow-empty", "-qm", "2")
    assert "REFUSED by fresh\n" in user("signoff").out
    user.write("chaoskit.toml", (user.home / "chaoskit.toml").read_text() + "\n")
    user("suite", "nightly")
    assert "a tree with changes" in user("signoff").out


def test_nights_show_what_has_changed_and_what_is_not_known(user):
    new, old, fixed, flaky, dropped = IDS[:5]
    failing_by_days_ago = {3: (old, fixed, flaky), 2: (old, fixed, dropped), 0: (new, old, flaky)}
    for days_ago, failing in failing_by_days_ago.items():
        changed = {id: trial(id, "violation") for id in failing}
        if days_ago == 0:
            changed[dropped] = None
        here = replace(provenance(Path("/tmp"), []), commit=str(days_ago))
        started = NOW - datetime.timedelta(days_ago)
        user.write(f"{days_ago}.json", nightly(changed=changed, started=started, provenance=here))
    user.write("chaoskit.toml", f"[[waivers]]\nid = '{old[:4]}*'\nreason = 'known'\nexpires = 2999-01-01")
    lines = [line.split() for line in user("report", "0.json", "2.json", "3.json").out.splitlines()]
    for expected in (
        f"new {new}",
        f"still failing {old} waived until 2999-01-01: known",
        f"fixed {fixed}",
        f"flaky {flaky}",
        f"not tried again {dropped}",
    ):
        assert expected.split() in lines
    assert lines[-1] == ["0", "of", "14", "nights", "clean;", "11", "without", "a", "run"]


def test_incidents_and_undated_lines_keep_a_night_from_being_clean(user):
    user.write("r.json", nightly())
    day = f"{NOW:%Y-%m-%d}"
    words = ("report", "r.json", "--days=1", "--strict", "--log", "log")
    quiet = (
        f"{day}T01:00:00Z started on d\n{day}T01:06:00Z started on d\n{day}T01:07:00Z the lock was held for 150 ms\n"
    )
    user.write("log", quiet)
    assert user(*words).status == 0
    user.write("log", f"{quiet}{day}T01:08:00Z started on d\n{day}T01:09:00Z the lock was held for 151 ms\n")
    assert "repeated-starts 1, long-lock-holds 1" in user(*words).out
    user.write("log", f"{quiet}replaced the stale lock\n")
    done = user(*words)
    assert done.status == 1 and "1 undated line" in done.out and "stale-locks 1" in done.out


@pytest.mark.parametrize(
    ("expires", "status", "word"), [("2999-01-01", 0, "waived until"), ("2001-01-01", 1, "expired")]
)
def test_a_waiver_holds_until_it_expires_and_the_failure_stays_visible(user, expires, status, word):
    check = "[checks.c]\nsetup = 'echo 1 > f'\ncommand = ['sh', '-c', 'echo 2 > f']\nfaults = ['kill']\n"
    user.write("chaoskit.toml", f"{check}[[waivers]]\nid = 'kill@write:f#1'\nreason = 'r'\nexpires = {expires}")
    done = user("suite")
    assert done.status == status and word in done.out and "chaoskit repro --of c " in done.out
    assert user("repro", "--of", "c", "kill@write:f#1").status == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[checks.a]\ncommand = ['x']\nverfy = 'y'", "checks.a: unknown key 'verfy'. Did you mean 'verify'?"),
        ("[checks.a]\ncommand = 'x'", "checks.a.command: Expected `array`"),
        ("[gates]\nmax-age = 1", "gates: unknown key 'max-age'"),
        ("[profiles.p]\nchecks = ['b']", "profiles.p: unknown check 'b'"),
        ("[[waivers]]\nid = 'x'\nreason = 'y'", "missing required field `expires`"),
        ("[logs.incidents.i]\npattern = '('", "no regular expression"),
        ("version = 2\nnew = 1", "Upgrade"),
        ('[checks.a]\ncommand = ["\\u0000"]', "holds a NUL"),
        ("[checks", "chaoskit.toml: Expected"),
        ("#" * (2 << 20), "larger than"),
    ],
    ids=range(10),
)
def test_a_wrong_project_file_is_told_what_is_wrong(user, text, message):
    user.write("chaoskit.toml", text)
    done = user("suite")
    assert done.status == 2 and message in done.err
