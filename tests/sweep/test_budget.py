"""What --budget and Ctrl-C promise. A step that would never end stands in for a slow one, so nothing here is timed."""

import os
import re
import shlex
import signal

import pytest

from tests.sweep.test_shortcuts import report_of

FOREVER = "sleep 600"


@pytest.mark.parametrize(
    "options", [{"setup": FOREVER}, {"script": FOREVER}, {"verify": FOREVER}], ids=lambda options: next(iter(options))
)
def test_the_budget_covers_the_setup_the_clean_runs_and_calibration(tmp_path, options):
    report = report_of(tmp_path, **{"script": "echo new > f", **options}, budget_s=0.3)
    assert (report.verdict, report.trials) == ("inconclusive", []) and "the budget ended" in report.reasons[0]


def test_a_finding_stands_although_the_budget_ends_while_it_is_shrunk(tmp_path):
    count = tmp_path / "rejected"
    # The state is rejected and confirmed. From then on the checker is stuck.
    verify = f'test "$(cat {count})" != xx || {FOREVER}; grep -qs . f && exit; printf x >> {count}; exit 1'
    script = "echo 1 > g; echo new > t; mv t f; sync ."
    report = report_of(tmp_path, script, verify=verify, faults=["power-loss"], budget_s=2.5, ignore=[str(count)])
    (finding,) = (finding for trial in report.trials for finding in trial.findings)
    assert report.verdict == "violation" and not finding.shrunk and "before this state was shrunk" in finding.hint


def test_findings_come_at_once_and_ctrl_c_prints_them_for_repro_and_resume(user):
    stuck = user.temporary / "stuck"
    os.mkfifo(stuck)
    script = f"echo new > t || {{ test ! -p {stuck} || cat {stuck}; exit 1; }}; mv t f"
    words = ("--setup", "echo old > f", "--faults=eio,power-loss", "-j1", "--", "sh", "-c", script)
    with user.start("check", *words) as running, stuck.open("w"):
        assert re.match(r"chaoskit: found after .* at power-loss@", running.stderr.readline())
        running.send_signal(signal.SIGINT)
        out, err = running.communicate()
    assert running.returncode == 130 and "rename-before-sync" in out and "it was interrupted" in out
    assert "--resume" in err
    stuck.unlink()
    assert user(*shlex.split(re.search(r"again: +chaoskit (.*)", out)[1])).status == 1
    resumed, whole = user("check", "--resume"), user("check", *words)
    assert resumed.findings.keys() == whole.findings.keys()
    assert [trial["id"] for trial in resumed.report["trials"]] == [trial["id"] for trial in whole.report["trials"]]


def test_repro_goes_straight_to_the_recorded_state_and_takes_a_budget(user):
    runs = user.temporary / "runs"
    script = "for n in 1 2 3 4 5 6 7 8; do echo $n > g$n; done; echo new > t; mv t f"
    words = ("--setup", "echo old > f", "--faults=power-loss", "--states=1", "--verify", f"echo >> {runs}; grep -q . f")
    again = shlex.split(re.search(r"again: +chaoskit (.*)", user("check", *words, "--", "sh", "-c", script).out)[1])
    runs.write_text("")
    done = user(*again, "--budget=100")
    assert done.status == 1 and "rename-before-sync" in done.out
    assert len(runs.read_text()) <= 6  # Three calibrate, one judges, one confirms, and one tells what did the harm.
    assert user(*again, "--budget=0.0001").status == 3


def test_a_fault_stays_in_the_table_as_not_applicable_and_a_derived_kill_says_so(user):
    words = ("--setup", "echo old > f; echo new > t", "--faults=kill,disk-full")
    done = user("check", *words, "--markdown", "r.md", "--", "mv", "t", "f")
    assert done.status == 0 and re.search(r"disk-full +n/a", done.out) and "derived: 2 kills" in done.out
    assert re.search(r"pass 2/2 +\| n/a", (user.home / "r.md").read_text())
    assert "coverage: 2 of 2 classes tried, 1 of 1 acknowledgement checked; left: nothing." in done.out
    assert "derived" not in user("check", *words, "--real-kills", "--", "mv", "t", "f").out


def test_a_tree_of_1100_levels_gets_a_verdict_or_a_refusal(user):
    nest = "import os\nfor _ in range(1100): os.mkdir('d'); os.chdir('d')"
    assert user("check", "--faults=eio", "--setup", f'python -ISc "{nest}"', "--", "mkdir", "f").status == 3
    os.system(f"cd {user.home}; mkdir -p {'d/' * 1100}")
    done = user("check", "--copy", "d", "--", "touch", "f")
    os.system(f"rm -r {user.home}/d")
    assert done.status == 2 and "too deeply" in done.err


def test_a_budget_that_cuts_into_the_floor_of_a_run_gives_no_pass(user):
    # The scenario alone waits for longer than the budget, and the load gate comes after it.
    done = user("run", "--scenarios=stopped-daemon,health", "--budget=3")
    assert done.status == 3 and "the budget ended before the trials that a pass needs" in done.out


def test_shards_merge_into_no_pass_if_the_floor_of_one_was_cut(user):
    stuck = user.temporary / "stuck"
    script = f"echo new > t && sync t && mv t f && sync . || {{ test ! -e {stuck} || {FOREVER}; exit 1; }}"
    words = ("--setup", "echo old > f", "--faults=eio", "--budget=3", "--", "sh", "-c", script)
    user("check", "--shard=1/2", *words)
    (user.home / "report.json").rename(user.home / "first.json")
    stuck.touch()
    assert user("check", "--shard=2/2", *words).status == 3
    merged = user("merge", "first.json", "report.json")
    assert merged.status == 3 and "the budget ended" in merged.out
