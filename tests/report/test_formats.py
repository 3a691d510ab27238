"""Tests that each format shows a real run truly, even if the program's names and output look like markup."""

import os
import re
import shutil
from xml.etree import ElementTree

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

NAME = "<img src=x onerror=alert(1)>|`]]>\x01"
OUTPUTS = ("--html", "r.html", "--junit", "r.xml", "--markdown", "r.md")


@pytest.fixture
def failed(user):
    user.env["NAME"] = NAME
    options = (
        "--setup",
        'echo old > "$NAME"',
        "--verify",
        'grep . "$NAME" || { echo "\\`\\`\\`<script>$NAME"; exit 1; }',
    )
    return user("check", *OUTPUTS, *options, "--", "sh", "-c", 'echo new > t; mv t "$NAME"')


def test_names_and_output_stay_text_in_junit_and_markdown(user, failed):
    suite = ElementTree.parse(user.home / "r.xml").getroot()[0]
    assert int(suite.get("tests")) == len(failed.report["trials"])
    assert int(suite.get("failures")) == len(failed.findings)
    assert "<script><img src=x" in next(suite.iter("failure")).text
    outside_code = re.split(r"(?ms)^(`{3,})text$.*?^\1$", (user.home / "r.md").read_text())[::2]
    assert len(outside_code) > 1 and not any(mark in text for text in outside_code for mark in "<`")


def test_junit_never_shows_an_inconclusive_run_as_a_pass(user):
    user("check", *OUTPUTS, "--", "true")
    assert ElementTree.parse(user.home / "r.xml").getroot()[0].get("errors") == "1"


def test_the_chart_has_what_each_step_leaves_unsynced(user):
    done = user("check", "--faults=power-loss", "--", "sh", "-c", "echo 1 > t; sync t; mv t f")
    steps = [(step["op"], step.get("row"), step.get("unsynced")) for step in done.report["chart"]["steps"]]
    assert steps == [
        ("create", "./", ["./"]),
        ("write", "f", ["./", "f"]),
        ("fsync", "f", None),
        ("rename", "./", ["./"]),
        ("exit", None, ["./"]),
    ]
    assert done.report["chart"]["faults"] == {"power-loss@rename:f#1": 5}


@pytest.fixture
def browser(tmp_path):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    quiet = ("headless", "disable-gpu", "disable-background-networking", "disable-component-update", "no-first-run")
    flags = [*quiet, "window-size=1400,1000", f"user-data-dir={tmp_path}/profile"]
    if os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.mark.needs("chromedriver")
def test_in_chromium_a_click_on_a_cell_opens_its_timeline(user, failed, browser):
    def open_panel():
        (panel,) = [panel for panel in browser.find_elements(By.CSS_SELECTOR, ".panel:target") if panel.is_displayed()]
        return panel

    browser.get((user.home / "r.html").as_uri())
    assert not browser.find_elements(By.CSS_SELECTOR, "img, script, link, .panel:target")
    first = browser.find_element(By.CSS_SELECTOR, "article")
    assert "Cause" in first.text and first.location["y"] < browser.find_element(By.CSS_SELECTOR, ".grid").location["y"]
    assert all(browser.find_elements(By.CSS_SELECTOR, f".files .{mark}") for mark in ("span", "ack", "fault", "gone"))
    browser.set_window_size(380, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth <= window.innerWidth")
    browser.set_window_size(1400, 1000)
    browser.find_elements(By.CSS_SELECTOR, ".grid .violation a")[-1].click()
    open_panel().find_element(By.PARTIAL_LINK_TEXT, "power-loss@rename:<img src=x").click()
    assert "LOST" in open_panel().text and "<script><img" in open_panel().text
    assert "chaoskit repro --from report.json" in open_panel().text
    user("run", *OUTPUTS, "--faults=kill", "--phases=write-blob", "--scenarios=health")
    browser.get((user.home / "r.html").as_uri())
    assert len(browser.find_elements(By.CSS_SELECTOR, "svg")) == 2
    browser.find_element(By.CSS_SELECTOR, ".grid .pass a").click()
    assert "killed before this call" in open_panel().text
