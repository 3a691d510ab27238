"""Tests that files from an earlier chaoskit keep their meaning and their seals, though structs gain fields."""

import datetime
import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from chaoskit.core.request import RunRequest
from chaoskit.core.result import Finding, Report, Step, Trial
from chaoskit.project import baseline, gate_definitions, records, signoff, stored
from chaoskit.project.config import Gates, Project, Waiver

NOW = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)
# chaoskit 0.1.0 wrote these notes, and no `lost`. Only the first two steps are lost.
OLD_STEPS = [
    Step(1, "rename", "a -> b", "not on disk: the directory is not synced"),
    Step(2, "write", "b", "only partly on disk"),
    Step(3, "write", "c", "on disk"),
    Step(None, "power lost"),
]
OLD_FINDING = Finding(kind="lost-write", detail="gone", timeline=OLD_STEPS)
OLD_TRIAL = Trial(
    id="power-loss@write:c#1",
    fault="power-loss",
    phase=None,
    fired=True,
    verdict="violation",
    finding=OLD_FINDING,
    more_findings=[OLD_FINDING],
    timeline=OLD_STEPS,
    context=OLD_STEPS,
)
REPORT = Report(verdict="violation", request=RunRequest(target="refstore"), trials=[OLD_TRIAL], started=NOW)
WAIVER = Waiver(id="eio@*", reason="known", expires=datetime.date(2999, 1, 1))


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_lost_steps_are_marked(trial):
    timelines = [trial.timeline, trial.context, *(finding.timeline for finding in trial.findings)]
    assert [[step.number for step in steps if step.lost] for steps in timelines] == [[1, 2]] * 4


def write_sealed(path, record):
    """Writes a JSON object as a chaoskit with just those fields would have, and gives its seal."""
    record.pop("seal")
    seal = stored.digest(record)
    path.write_text(json.dumps(record | {"seal": seal}))
    return seal


def test_an_old_report_gets_its_lost_steps_marked_and_keeps_its_seal():
    seal = write_sealed(Path("r.json"), msgspec.to_builtins(REPORT))
    report = stored.load(Path("r.json"))
    assert report.seal == seal
    assert_lost_steps_are_marked(report.trials[0])


def test_an_old_journal_gets_its_lost_steps_marked():
    journal = records.Journal.begin(replace(REPORT, trials=[]))
    journal.add(OLD_TRIAL)
    assert not list(records.interrupted()), "a run that still holds its journal is not interrupted"
    journal.close()
    ((run, _),) = records.interrupted()
    assert_lost_steps_are_marked(run.trials[0])


def test_recording_an_old_report_again_leaves_its_seal():
    records.save(REPORT, keep_runs=1)
    old = stored.load(records.last())
    records.save(old, keep_runs=1)
    assert stored.load(records.last()).seal == old.seal


def test_a_signoff_from_before_a_field_was_added_still_verifies():
    Path("r.json").write_text(stored.encode(REPORT))
    signed = signoff.draw_up([Path("r.json")], signoff.circumstances_here(Project()), Path())
    record = msgspec.to_builtins(signed)
    # `why` stands for a field that the writer did not have yet.
    del record["gates"][0]["why"]
    old_seal = write_sealed(Path("signoff.json"), record)
    Path("signoff.md").write_text(signoff.as_markdown(signed).replace(signed.seal, old_seal))
    _, problems = signoff.verify(Path("signoff.json"), Project(), baseline.load())
    assert problems == []


def test_the_digest_of_definitions_is_the_one_that_0_1_0_computed():
    digest = gate_definitions.digest(Project(waivers=[WAIVER]), None, [])
    assert digest == "1b7cc24d9347f510c6352d17e3ae910f079979f95400df0fcbb3e39db34ddebd"


def test_a_new_key_changes_the_digest_of_definitions_only_once_it_is_set():
    class LaterGates(Gates):
        min_runs: int = 1

    class LaterWaiver(Waiver, kw_only=True):
        owners: list[str] = msgspec.field(default_factory=list)

    def digest(gates, waiver):
        return gate_definitions.digest(Project(gates=gates, waivers=[waiver]), None, [])

    later_waiver = LaterWaiver(**msgspec.structs.asdict(WAIVER))
    before = digest(Gates(), WAIVER)
    assert digest(LaterGates(), later_waiver) == before
    assert digest(LaterGates(min_runs=2), later_waiver) != before
    assert digest(LaterGates(), replace(later_waiver, owners=["me"])) != before
