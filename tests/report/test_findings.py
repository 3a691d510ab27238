"""Tests how single findings and steps are shown, on made-up reports."""

import subprocess
import sys

import pytest

from chaoskit.core.request import CheckRequest, RunRequest
from chaoskit.core.result import Extent, Finding, Report, Step, Trial
from chaoskit.report import html
from chaoskit.report.findings import title_of


def page_of(**fields):
    trial = Trial(id="scenario:s", fault=None, phase=None, fired=True, verdict="pass", **fields)
    return html.render(Report(verdict="pass", request=RunRequest(target="refstore"), trials=[trial]))


@pytest.mark.parametrize(
    ("kind", "title"),
    [("lost-write", "acknowledged write lost"), ("too-slow", "an answer comes too late"), ("my-own", "my-own")],
)
def test_a_title_comes_from_the_engine_or_the_cases_or_is_the_kind_itself(kind, title):
    assert title_of(Finding(kind=kind, detail="")) == title


def test_the_title_of_an_engine_kind_does_not_load_the_cases():
    code = (
        "import sys; from chaoskit.core.result import Finding; from chaoskit.report.findings import title_of;"
        "title_of(Finding(kind='hang', detail='')); print('chaoskit.cases' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_page_marks_a_step_as_lost_by_its_field_and_not_by_its_note():
    assert "<b>LOST</b>: gone" in page_of(context=[Step(1, "write", "f", "gone", lost=True)])
    assert "LOST" not in page_of(context=[Step(1, "write", "f", "not on disk")])


def test_a_cell_with_trials_that_were_left_out_says_so():
    trial = Trial(id="kill@write:f#1", fault="kill", phase=None, fired=True, verdict="pass")
    request, extent = CheckRequest(command=["x"], origin="/"), Extent(untried={"kill": 5, "eio": 2})
    page = html.render(Report(verdict="pass", request=request, trials=[trial], extent=extent))
    assert "pass 1/1, 5 untried" in page and '<td class="untried">untried<' in page


def test_the_latency_chart_draws_only_a_limit_that_the_trial_has_stated():
    assert ">limit<" in page_of(latencies_ms=[1, 2], measures={"limit_ms": 50})
    assert ">limit<" not in page_of(latencies_ms=[1, 2])
