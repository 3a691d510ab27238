"""The files that chaoskit 0.1.0 wrote still open, verify and reproduce. make_files.py tells how each was made.

These tests use only the command line and the public API, so they hold however the internals change.
"""

import datetime
import hashlib
import html
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from chaoskit.refstore import Store

HERE = Path(__file__).parent
WRITTEN = HERE / "written"
POWER_LOSS = "power-loss@rename:note#1"
EDITED = "has been edited"


@pytest.fixture
def user(user):
    """Stands in a copy of the released project, with the written files but no chaoskit.toml and no recorded run."""
    shutil.copytree(HERE / "project", user.home, ignore=shutil.ignore_patterns("chaoskit.toml"), dirs_exist_ok=True)
    shutil.copytree(WRITTEN, user.home / "written")
    return user


def add_project_file(user):
    shutil.copy(HERE / "project/chaoskit.toml", user.home)
    user.write("store.log", "")


def add_recorded_runs(user):
    shutil.copytree(WRITTEN / "runs", user.home / ".chaoskit/runs")


def read_json(path):
    return json.loads(path.read_text())


def write_sealed(path, report):
    """Seals a report as every version must: with the SHA-256 digest of the canonical JSON of all its other fields."""
    fields = {key: value for key, value in report.items() if key != "seal"}
    canonical = json.dumps(fields, sort_keys=True, separators=(",", ":"))
    path.write_text(json.dumps(fields | {"seal": hashlib.sha256(canonical.encode()).hexdigest()}))


def replace_in(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def assert_holds(present, released, where="the document"):
    """Every value that the released version stored is there under the same key. A later version may add keys."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in present, f"{where} has lost the key {key}"
            assert_holds(present[key], value, f"{where}.{key}")
    elif isinstance(released, list):
        assert len(present) == len(released), where
        for index, value in enumerate(released):
            assert_holds(present[index], value, f"{where}[{index}]")
    else:
        assert present == released, where


def verdicts(report):
    return {trial["id"]: trial["verdict"] for trial in report["trials"]}


def kept_directory(user, outcome):
    return user.home / re.search(r"The directory is kept in (.*)", outcome.out)[1]


# Reports


@pytest.mark.parametrize("name", ["check", "check-depth-2", "run", "run-own-target", "stress"])
def test_a_report_is_read_without_loss_and_drawn_in_every_format(user, name):
    released = read_json(WRITTEN / f"{name}.json")
    formats = ["--json", "out.json", "--html", "out.html", "--junit", "out.xml", "--markdown", "out.md"]
    outcome = user("report", f"written/{name}.json", *formats)
    assert outcome.status == 0, outcome.err
    del released["seal"]
    assert_holds(read_json(user.home / "out.json"), released)

    cases = ElementTree.parse(user.home / "out.xml").iter("testcase")
    failed = {case.get("name"): case.find("failure") is not None for case in cases}
    assert failed == {id: verdict == "violation" for id, verdict in verdicts(released).items()}
    for drawing in ("out.html", "out.md"):
        assert f"{released['verdict'].upper()}: " in (user.home / drawing).read_text()


def test_every_drawing_shows_a_finding_with_its_cause_fix_and_repro_line(user):
    user("report", "written/check.json", "--html", "out.html", "--junit", "out.xml", "--markdown", "out.md")
    for drawing in ("out.html", "out.xml", "out.md"):
        text = html.unescape((user.home / drawing).read_text())
        assert "neither the old state nor the new" in text
        assert "note is empty (before: 4 bytes; after: 4 bytes)" in text
        assert "the file was renamed before it was synced" in text
        assert "fsync note.tmp after 2 and before 3" in text
        assert f"--finding 2 '{POWER_LOSS}'" in text


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        (
            "check",
            [
                "3 rename note.tmp -> note LOST: not on disk: the directory is not synced",
                "2 write note.tmp 4 bytes at 0 LOST: not on disk",
            ],
        ),
        (
            "run-own-target",
            [
                "2 write lines 5007 bytes at 15021 LOST: not on disk",
                "2 write lines 5007 bytes at 15021 LOST: only partly on disk",
            ],
        ),
    ],
)
def test_the_page_marks_exactly_the_lost_operations(user, name, lost):
    user("report", f"written/{name}.json", "--html", "out.html")
    _, _, panels = (user.home / "out.html").read_text().partition('<section class="panel"')
    rows = re.findall(r'<tr class="lost">(.*?)</tr>', panels, re.DOTALL)
    texts = [re.sub(r"<.*?>", "", row.replace("</td>", " ")) for row in rows]
    assert [" ".join(html.unescape(text).split()) for text in texts] == lost


def test_the_page_words_every_released_kind_and_cause(user):
    """That includes the kinds which only the reference store raises, since a stored report may hold any of them."""
    wording = dict(re.findall(r"^chaoskit list kinds: (\S+): (.*)", (HERE / "surface.txt").read_text(), re.MULTILINE))
    assert {"lost-write", "broken-checkpoint", "torn-append"} <= wording.keys()
    report = read_json(WRITTEN / "run.json")
    failing = next(trial for trial in report["trials"] if trial["verdict"] == "violation")
    # `chaoskit list kinds` does not tell kinds from causes, so each name is put in both places.
    failing["more_findings"] = [{"kind": name, "cause": name, "detail": "-"} for name in wording]
    write_sealed(user.home / "kinds.json", report)
    assert user("report", "kinds.json", "--html", "out.html").status == 0
    page = html.unescape((user.home / "out.html").read_text())
    assert [name for name, words in wording.items() if f">{words}<" not in page and f">{words} (" not in page] == []


def test_evidence_is_printed(user):
    printed = user("evidence", "--from", "written/check.json", "enospc@rename:note#1").out
    assert re.search(r"^3 +rename +note.tmp -> note +fails with ENOSPC$", printed, re.MULTILINE)
    assert "== stderr\nmv: cannot move 'note.tmp' to 'note': No space left on device\n" in printed
    printed = user("evidence", "--from", "written/run.json", "power-loss@write-current").out
    assert re.search(r"^37 +truncate +CURRENT to 0 bytes", printed, re.MULTILINE)


def test_the_history_of_a_stress_is_judged_again(user):
    outcome = user("judge", "written/stress.json")
    assert outcome.out == "PASS: 459 acknowledged, lost 0, unexpected 0, duplicated 0, recovered 3\n"
    assert outcome.status == 0


def test_shards_merge_into_the_whole_run(user):
    outcome = user("merge", "written/shard-1.json", "written/shard-2.json", "--json", "merged.json")
    assert outcome.status == 1
    merged = read_json(user.home / "merged.json")
    assert verdicts(merged) == verdicts(read_json(WRITTEN / "check.json"))
    assert merged["missing_shards"] == []


# Seals


def test_a_seal_holds_with_fields_that_this_version_does_not_know(user):
    report = read_json(WRITTEN / "check.json")
    for part in (report, report["request"], report["trials"][-1], report["trials"][-1]["finding"]):
        part["from_a_later_version"] = [1]
    write_sealed(user.home / "later.json", report)
    outcome = user("report", "later.json", "--markdown", "out.md")
    assert (outcome.status, outcome.err) == (0, "")


def test_a_seal_holds_without_fields_that_this_version_has(user):
    report = read_json(WRITTEN / "check.json")
    del report["warnings"], report["request"]["real_kills"], report["provenance"]["fsync_ms"]
    write_sealed(user.home / "earlier.json", report)
    outcome = user("report", "earlier.json", "--markdown", "out.md")
    assert (outcome.status, outcome.err) == (0, "")


@pytest.mark.parametrize(
    ("old", "new"),
    [('"violation"', '"pass"'), ('"schema": 1,', '"schema": 1, "added": 1,'), ('"warnings": [],', "")],
    ids=["changed", "added", "removed"],
)
def test_an_edit_breaks_the_seal(user, old, new):
    replace_in(user.home / "written/check.json", old, new)
    outcome = user("report", "written/check.json", "--markdown", "out.md")
    assert outcome.status == 2
    assert EDITED in outcome.err


# Reproducing


@pytest.mark.parametrize(
    ("name", "words", "shown", "files"),
    [
        ("check", ["enospc@rename:note#1"], "(error-ignored)", {"note": "old\n", "note.tmp": "new\n"}),
        ("check", [POWER_LOSS], "(directory-not-synced)", {"note": "old\n"}),
        ("check", [POWER_LOSS, "--finding", "2"], "(rename-before-sync)", {"note": ""}),
        ("check-depth-2", ["power-loss@rename:journal#1"], 'recovered "", expected "old" or "new"', {"note": ""}),
        ("run", ["kill@write-current"], "the published checkpoint is not whole", {"CURRENT": ""}),
        ("run", ["power-loss@write-current"], "(overwrite-in-place)", {"CURRENT": ""}),
        ("run-own-target", ["power-loss@append", "--finding", "2"], "(torn-append)", {}),
    ],
    ids=[
        "errno",
        "power-loss",
        "second finding",
        "depth 2",
        "kill of a mutant",
        "power-loss of a mutant",
        "own target",
    ],
)
def test_a_finding_is_reproduced_from_its_report(user, name, words, shown, files):
    # The report holds these files itself: two as archives of --copy, and one as the source of its target.
    for held in ("note", "journal.sh", "lines.py"):
        (user.home / held).unlink()
    outcome = user("repro", "--from", f"written/{name}.json", "--yes", *words)
    assert outcome.status == 1, outcome.out + outcome.err
    assert shown in outcome.out
    kept = kept_directory(user, outcome)
    assert {file: (kept / file).read_text() for file in files} == files


# Run records and journals


def test_the_run_record_is_the_last_run(user):
    add_recorded_runs(user)
    assert "mv: cannot move" in user("evidence", "enospc@rename:note#1").out
    outcome = user("repro", POWER_LOSS, "--finding", "2")
    assert outcome.status == 1
    assert (kept_directory(user, outcome) / "note").read_text() == ""


def test_report_shows_the_run_record_and_the_interrupted_run(user):
    """`report` looks at recent days only, so the date moves to today: in the record's name, and inside the journal."""
    add_recorded_runs(user)
    today = datetime.datetime.now(datetime.UTC)
    [record] = user.home.glob(".chaoskit/runs/*.json")
    record.rename(record.with_name(record.name.replace("20261226", f"{today:%Y%m%d}")))
    [journal] = user.home.glob(".chaoskit/runs/*.journal")
    replace_in(journal, '"started": "2026-12-26', f'"started": "{today:%Y-%m-%d}')

    printed = user("report").out
    assert "sh unsynced.sh: 1 run; the last, at 2026-12-26 12:43 UTC: violation\n" in printed
    assert re.search(rf"^  new +{POWER_LOSS}$", printed, re.MULTILINE)
    interrupted = r"refstore --mutant swallow-enospc: 1 run; the last, at .*: interrupted\n  new +enospc@write-blob\n\n"
    assert re.search(interrupted, printed)


def test_the_journal_of_another_build_is_not_resumed(user):
    add_recorded_runs(user)
    outcome = user("run", "--resume")
    assert outcome.status == 2
    assert "chaoskit has changed since that run was interrupted. Start a new one." in outcome.err
    [journal] = WRITTEN.glob("runs/*.journal")
    assert (user.home / ".chaoskit/runs" / journal.name).read_bytes() == journal.read_bytes()


# Sign-offs


def test_an_accepted_signoff_verifies(user):
    add_project_file(user)
    outcome = user("signoff", "--verify", "written/accepted.json")
    assert (outcome.status, outcome.out) == (0, "written/accepted.json and its reports are unchanged.\n")


def test_a_refused_signoff_is_unchanged_and_still_refuses(user):
    outcome = user("signoff", "--verify", "written/refused.json")
    assert (outcome.status, outcome.out) == (1, "FAIL  it is unchanged, but it refuses the release.\n")


@pytest.mark.parametrize(
    ("file", "old", "new", "problem"),
    [
        ("written/accepted.json", '"numerator": 6', '"numerator": 7', f"written/accepted.json {EDITED}."),
        ("written/accepted.md", "SIGNED OFF", "APPROVED", f"written/accepted.md {EDITED}."),
        ("written/nightly/safe.json", '"seed": 0', '"seed": 1', f"the report nightly/safe.json {EDITED}."),
        (
            "chaoskit.toml",
            "2999-12-31",
            "3000-01-01",
            "the gates or waivers are no longer those that it was judged by.",
        ),
    ],
    ids=["document", "page", "report", "waiver"],
)
def test_verify_finds_an_edit(user, file, old, new, problem):
    add_project_file(user)
    replace_in(user.home / file, old, new)
    outcome = user("signoff", "--verify", "written/accepted.json")
    assert (outcome.status, outcome.out) == (1, f"FAIL  {problem}\n")


def test_a_released_report_gets_no_new_signoff_since_it_does_not_say_what_has_run(user):
    """The project's `max-age-days` is a thousand years, and there is no git checkout here."""
    add_project_file(user)
    outcome = user("signoff", "written/nightly/safe.json", "--out", "written/again")
    assert outcome.status == 3 and "REFUSED by fresh, same-files, coverage" in outcome.out
    present = {gate["name"]: gate for gate in read_json(user.home / "written/again.json")["gates"]}
    for gate in read_json(WRITTEN / "accepted.json")["gates"]:
        if gate["name"] != "fresh":
            assert_holds(present[gate["name"]], gate)


# chaoskit.toml


@pytest.mark.parametrize("profile", ["quick", "tuned"])
def test_the_project_file_asks_for_what_it_did_and_gets_the_same_verdicts(user, profile):
    add_project_file(user)
    outcome = user("suite", profile, "--out", "out")
    assert outcome.status == 0, outcome.out + outcome.err
    names = sorted(path.name for path in (WRITTEN / profile).iterdir())
    assert sorted(path.name for path in user.home.glob("out/*.json")) == names
    for name in names:
        released, present = read_json(WRITTEN / profile / name), read_json(user.home / "out" / name)
        # `touch` sets a time, which is a fault point that version 0.1.0 did not have. So the last point is another.
        assert verdicts(present).items() >= {each for each in verdicts(released).items() if "kill:after" not in each[0]}
        assert present["verdict"] == released["verdict"]
        # These parts of a request depend on the machine, on the directory or on the times of its files.
        for key in ("jobs", "origin", "target"):
            released["request"].pop(key, None)
        for copied in released["request"].get("copies", []):
            del copied["source"], copied["archive"]
        if released["request"]["faults"] == ["kill", "enospc", "disk-full", "eio", "power-loss"]:
            released["request"]["faults"].append("fsync-loss")  # This has joined the default faults.
        assert_holds(present["request"], released["request"], name)


def test_the_project_file_limits_the_runs_that_are_kept(user):
    add_project_file(user)
    # `merge` records what it is given as a run, and these three are of one command.
    for name in ("check", "shard-1", "shard-2"):
        assert user("merge", f"written/{name}.json").status == 1
    assert len(list(user.home.glob(".chaoskit/runs/*.json"))) == 2


def test_the_project_file_defines_the_incidents_in_a_log(user):
    add_project_file(user)
    today = datetime.datetime.now(datetime.UTC)
    events = {"00:00": "started", "00:01": "started", "00:09": "started", "00:10": "sync took 99 ms"}
    events |= {"00:11": "sync took 101 ms", "00:12": "sync took 500 ms"}
    user.write("store.log", "".join(f"{today:%d/%m/%Y} {time} +0000 {event}\n" for time, event in events.items()))
    assert re.search(rf"^{today:%Y-%m-%d} +NO RUN +slow-syncs 2, restarts 1 ", user("report").out, re.MULTILINE)


# The reference store's directory


def test_the_store_opens_with_its_checkpoint_log_and_receipts(tmp_path):
    directory = shutil.copytree(WRITTEN / "store", tmp_path / "store")
    entries = {
        "colour": ("green", 2),
        "size": ("large", 2),
        "parcel": ("books", 1),
        "letter": ("gr\N{LATIN SMALL LETTER U WITH DIAERESIS}n", 1),
        "timer-synced": ("yes", 1),
    }
    assert Store.probe(directory) == "chaoskit-refstore 1"
    with Store(directory) as store:
        assert store.health()["generation"] == 1
        # The first receipt is in the checkpoint and the second in the log. Neither write is made again.
        assert store.deliver([("first delivery", "parcel", "x"), ("second delivery", "letter", "x")]) == [7, 10]
        assert store.entries() == entries
        store.put("later", "yes")
        assert store.checkpoint() == 2
    with Store(directory) as store:
        assert store.entries() == entries | {"later": ("yes", 1)}
