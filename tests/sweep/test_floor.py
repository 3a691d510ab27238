"""No budget buys a pass: a generated store with one planted bug is swept under every budget that there is."""

import itertools
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaoskit.core.budget import Budget
from chaoskit.core.notices import Notices
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Usage
from chaoskit.core.rule import locate
from chaoskit.core.run import Completed, Observation, Run
from chaoskit.core.trace import Trace
from chaoskit.sweep.check import CheckRunner
from chaoskit.sweep.pipeline import sweep
from chaoskit.sweep.progress import Progress
from chaoskit.system.timeouts import Timeouts
from chaoskit.workload.acks import AckReader
from tests.crash.traces import trace_of
from tests.sweep.test_shortcuts import report_of

RECORD_BYTES = 8
SETUP = [("create", "log"), ("create", "other"), ("create", "table"), ("write", "table", 0, b"0" * 5000)]


def append(number, offset, bug):
    record = b"%03d %03d;" % (number, number)
    write, sync, ack = ("write", "log", offset, record), ("fdatasync", "log"), ("print", f"ok {number}\n")
    half_a_batch = ("write", "log", offset, record[:4] + b"---;")
    return {
        None: [write, sync, ack],
        "no sync": [write, ack],
        "syncs another file": [write, ("fdatasync", "other"), ack],
        "acknowledges first": [write, ack, sync],
        "splits a batch": [half_a_batch, sync, write, sync, ack],
    }[bug]


def replace(number, offset, bug):
    data = bytes([ord("a") + number]) * 5000
    make, sync = [("create", "tmp"), ("write", "tmp", 0, data)], ("fsync", "tmp")
    rename, sync_names, ack = ("rename", "tmp", "table"), ("fsync", "."), ("print", f"ok {number}\n")
    return {
        None: [*make, sync, rename, sync_names, ack],
        "renames unsynced data": [*make, rename, ("fsync", "table"), sync_names, ack],
        "no directory sync": [*make, sync, rename, ack],
        "removes first": [*make, sync, ("unlink", "table"), rename, sync_names, ack],
        "overwrites in place": [("write", "table", 0, data), ("fsync", "table"), ack],
    }[bug]


BUGS = [
    *((append, bug) for bug in ("no sync", "syncs another file", "acknowledges first", "splits a batch")),
    *((replace, bug) for bug in ("renames unsynced data", "no directory sync", "removes first", "overwrites in place")),
]


def program(commits, start_up_files):
    """Each commit is one of the two functions above, with its bug or with None."""
    steps = [step for n in range(start_up_files) for step in (("create", f"lock{n}"), ("write", f"lock{n}", 0, b"x"))]
    offset = 0
    for number, (commit, bug) in enumerate(commits):
        steps += commit(number, offset, bug)
        offset += RECORD_BYTES if commit is append else 0
    return trace_of([*steps, ("exit",)], SETUP)


class Steps(Budget):
    """A budget whose clock moves by one for each run and each recovery."""

    elapsed_s = 0


class Simulated:
    """A System without processes. Its program is a trace, and its --observe prints the table and the whole records."""

    def __init__(self, trace):
        self.request = CheckRequest(command=["x"], origin="/", observe="x", ack="ok", faults=["kill", "power-loss"])
        self.timeouts = Timeouts(None)
        self.notices = Notices()
        self.trace = trace

    def run(self, schedule, **options):
        self.timeouts.require_time()
        self.timeouts.budget.elapsed_s += 1
        done = locate(schedule.rule.steps, self.trace.ops) if schedule.rules else None
        trace = Trace(self.trace.initial, self.trace.ops[:done])
        return Run(trace, AckReader("ok").history(trace))

    def recover(self, state, watch=False):
        self.timeouts.require_time()
        self.timeouts.budget.elapsed_s += 1
        files = {path: content.read() for path, content in state.tree.files().items()}
        records = re.findall(rb"[-0-9 ]{7};", files.get("log", b""))
        return Observation(checker=Completed(0, b"\n".join([*records, files.get("table", b""), b""]), b"", 0))

    def current_files(self):
        return self.trace.final

    def replicas(self, count, clean):
        return [self]

    def meter(self):
        return Usage

    def _nothing(self, *arguments):
        return ""

    adapt_to = observe_before_the_end = call_site = _nothing


def reports_up_to_a_verdict(trace):
    for steps in itertools.count(1):
        report = sweep(CheckRunner(Simulated(trace)), Progress(), budget=Steps(steps))
        yield report
        if report.verdict != "inconclusive":
            return
        assert steps < 400, report.reasons


@st.composite
def programs_with_one_bug(draw):
    commits = [(commit, None) for commit in draw(st.lists(st.sampled_from([append, replace]), max_size=9))]
    commits.insert(draw(st.integers(0, len(commits))), draw(st.sampled_from(BUGS)))
    return program(commits, start_up_files=draw(st.integers(0, 3)))


@settings(max_examples=40)
@given(programs_with_one_bug())
def test_no_budget_gives_a_pass_to_a_program_with_a_planted_bug(trace):
    *_, last = reports_up_to_a_verdict(trace)
    assert last.verdict == "violation"


@pytest.mark.parametrize("bug", BUGS, ids=[name for _, name in BUGS])
def test_one_bad_commit_among_hundreds_is_found_with_few_recoveries(bug):
    good = [(append, None)] * 100
    trace = program([*good, (replace, None), *good[:37], bug, *good], start_up_files=20)
    assert sweep(CheckRunner(Simulated(trace)), Progress(), budget=Steps(120)).verdict == "violation"


def test_a_safe_program_passes_once_its_floor_fits_and_says_what_was_left():
    *earlier, report = reports_up_to_a_verdict(program([(append, None)] * 12, start_up_files=0))
    assert report.verdict == "pass" and report.untried > 20
    extent = report.extent
    assert extent.classes_tried == extent.classes and 0 < extent.acks_checked < extent.acks == 13
    assert sum(extent.untried.values()) == report.untried
    assert any(re.search(r"Missing: \d+ of .* s more, so try --budget", " ".join(each.reasons)) for each in earlier)


@pytest.mark.parametrize(
    ("script", "verify"),
    [
        ("echo v >> data; echo v >> index; sync data index", "! grep -q v index || grep -q v data"),
        (f"head -c 9000 {sys.executable} > t; dd if=t of=data bs=9000 conv=fsync", "test $(wc -c < data) != 4096"),
    ],
    ids=["no barrier between two files", "an append that ends at a block"],
)
def test_the_floor_alone_shows_a_bug_that_needs_no_acknowledgement(tmp_path, script, verify):
    report = report_of(tmp_path, script, setup="touch data index", verify=verify, faults=["power-loss"], states=1)
    assert report.verdict == "violation"
