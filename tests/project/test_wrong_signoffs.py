"""Lists the honest ways to a sign-off that is not earned. Each must be refused by its gate, with a remedy."""

import datetime
import json
import shutil
import subprocess

import pytest
from msgspec.structs import replace

from chaoskit.project import stored

pytestmark = pytest.mark.needs("git")
SAFE = "#!/bin/sh\necho new > t && sync t && mv t f && sync .\n"
BUGGY = "#!/bin/sh\necho new > f\n"
SETTINGS = """
[gates]
faults = ["kill"]
[checks.save]
setup = "echo old > f"
faults = ["kill"]
command = ["sh", "main.sh"]
"""


class Project:
    """main.sh is committed. It runs `app`, which is built and so is ignored by git, and it finds that on PATH."""

    def __init__(self, user):
        self.user = user
        user.env["PATH"] = f"{user.home}/build:{user.env['PATH']}"
        self.build(SAFE)
        user.write(".gitignore", "build\nout\nsignoff.*\n")
        user.write("main.sh", "app")
        self.git("init", "-q")
        self.commit("chaoskit.toml", SETTINGS)

    def git(self, *words):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost", *words]
        return subprocess.check_output(command, cwd=self.user.home, text=True).strip()

    def build(self, text):
        self.user.write("build/app", text).chmod(0o755)

    def commit(self, name, text):
        self.user.write(name, text)
        self.git("add", "-A")
        self.git("commit", "-qm", "-")

    def run(self, profile="nightly", *words):
        return self.user("suite", profile, "--out", "out", *words)

    def reseal(self, **fields):
        path = self.user.home / "out/save.json"
        path.write_text(stored.encode(replace(stored.load(path), **fields)))

    def sign(self):
        return self.user("signoff", *(str(path) for path in self.user.home.glob("out/*.json")))


WAYS = {}


def refused_by(gate):
    return lambda way: WAYS.setdefault(way.__name__, (gate, way))


@refused_by("full-run")
def a_quick_run(project):
    project.run("quick")


@refused_by("fresh")
def a_bug_that_is_not_committed(project):
    project.run()
    project.user.write("main.sh", BUGGY)


@refused_by("one-source")
def a_fix_that_is_not_committed(project):
    project.commit("main.sh", BUGGY)
    project.user.write("main.sh", SAFE)
    project.run()
    project.git("checkout", "main.sh")


@refused_by("one-source")
def a_fix_that_git_is_told_to_overlook(project):
    project.commit("main.sh", BUGGY)
    project.git("update-index", "--assume-unchanged", "main.sh")
    project.user.write("main.sh", SAFE)
    project.run()


@refused_by("one-source")
def a_script_that_was_never_added(project):
    project.commit("main.sh", '. "$(dirname "$0")/part.sh"')
    project.user.write("part.sh", SAFE)
    project.run()


@refused_by("fresh")
def an_export_of_a_later_commit(project):
    project.run()
    project.commit("README", "later")
    shutil.rmtree(project.user.home / ".git")


@refused_by("same-files")
def a_binary_that_is_rebuilt_after_the_run(project):
    project.run()
    project.build(BUGGY)


@refused_by("same-files")
def a_binary_that_is_not_here(project):
    project.run()
    shutil.rmtree(project.user.home / "build")


@refused_by("same-files")
def a_module_outside_the_checkout_that_is_replaced(project):
    module = project.user.temporary / "library.py"
    module.write_text("import os; os.system('app')")
    project.user.env["PYTHONPATH"] = str(module.parent)
    project.commit("main.sh", "python -Sc 'import library'")
    project.run()
    module.write_text("open('f', 'w').write('new')")


@refused_by("same-files")
def a_run_that_could_not_see_its_files(project):
    project.commit("chaoskit.toml", f"{SETTINGS}interposer = 'preload'")
    project.run()


@refused_by("same-files")
def a_symlink_that_leads_to_another_build(project):
    build = project.user.home / "build"
    (build / "app").rename(build / "app-1")
    (build / "app").symlink_to("app-1")
    project.run()
    (build / "app").unlink()
    project.user.write("build/app-2", BUGGY).chmod(0o755)
    (build / "app").symlink_to("app-2")


@refused_by("one-source")
def a_file_in_a_copied_directory_that_was_never_added(project):
    project.user.write("steps/first", "sh steps/second")
    project.commit("chaoskit.toml", SETTINGS.replace('"main.sh"]', '"steps/first"]\ncopy = ["steps"]'))
    project.user.write("steps/second", SAFE)
    project.run()


@refused_by("one-source")
def a_script_in_a_submodule_that_was_never_added(project):
    project.git("init", "-q", "sub")
    project.git("-C", "sub", "commit", "-qm", "-", "--allow-empty")
    project.commit("main.sh", '. "$(dirname "$0")/sub/part.sh"')
    project.user.write("sub/part.sh", SAFE)
    project.run()


@refused_by("fresh")
def the_report_of_a_sibling_project(project):
    project.user.write("other/main.sh", BUGGY)
    project.commit("other/chaoskit.toml", SETTINGS)
    project.run()
    shutil.copytree(project.user.home / "out", project.user.home / "other/out")
    project.user.home /= "other"


@refused_by("coverage")
def thirty_three_of_34000_points(project):
    project.run()
    project.reseal(untried=33_967)


@refused_by("full-run")
def a_checker_that_accepts_anything(project):
    project.commit("chaoskit.toml", f"{SETTINGS}verify = 'true'")
    project.run()


@refused_by("same-settings")
def settings_that_git_ignores_and_that_have_changed(project):
    project.git("rm", "-q", "--cached", "chaoskit.toml")
    project.commit(".gitignore", "build\nout\nchaoskit.toml\n")
    project.run()
    project.user.write("chaoskit.toml", f"{SETTINGS}model = 'posix'")


@refused_by("cells:kill:after")
def a_waived_variant_of_a_required_fault(project):
    waiver = "[[waivers]]\nid = '*'\nreason = 'later'\nexpires = 2999-01-01"
    project.build(BUGGY)
    project.commit("chaoskit.toml", SETTINGS.replace('"kill"', '"kill:after"') + waiver)
    project.run()


@refused_by("cells:kill")
def an_accepted_failure_of_a_required_fault(project):
    project.build(BUGGY)
    project.run("quick", "--accept", "later")
    project.commit("README", "")
    project.run()


@refused_by("no-other-failure")
def running_until_it_passes(project):
    project.commit("main.sh", 'if [ "$UNLUCKY" ]; then echo new > f; else app; fi')
    project.user.env["UNLUCKY"] = "1"
    project.run()
    del project.user.env["UNLUCKY"]
    project.run()


@refused_by("shards")
def one_shard_of_two(project):
    project.run("nightly", "--shard=1/2")


@refused_by("fresh")
def a_clock_that_was_wrong(project):
    project.run()
    project.reseal(started=datetime.datetime.now(datetime.UTC) + datetime.timedelta(30))


@pytest.mark.parametrize("way", WAYS)
def test_it_is_refused(user, way):
    gate, prepare = WAYS[way]
    project = Project(user)
    prepare(project)
    done = project.sign()
    document = json.loads((user.home / "signoff.json").read_text())
    refusing = {each["name"]: each for each in document["gates"] if each["status"] != "PASS"}
    assert done.status in (1, 3) and not document["accepted"] and gate in refusing, done.out
    assert refusing[gate]["why"] and refusing[gate]["remedy"] in done.out


def test_an_earned_one_says_what_is_signed_and_each_exception(user, other_user):
    project = Project(user)
    project.build(f"{SAFE.replace(' && sync .', '')}echo 1 > log\n")
    project.commit("chaoskit.toml", SETTINGS.replace('["kill"]\nc', '["kill", "power-loss"]\nignore = ["log"]\nc'))
    project.run("quick", "--accept", "It is a cache.")
    project.run()
    assert "not committed" in project.sign().out
    project.commit("README", "")
    project.run()
    assert project.sign().status == 0 and user("signoff", "--verify").status == 0
    page = (user.home / "signoff.md").read_text()
    opening = "\n".join(page.splitlines()[:10])
    assert all(part in opening for part in (project.git("rev-parse", "HEAD"), "digest", "UTC", "tested by 0."))
    assert all(
        part in page for part in ("It is a cache.", "--ignore log", "what a pass needs", "build/app is not in the")
    )
    assert "its faults leave out enospc" in page and "NFS" not in page and "mutants" not in page

    # Another clone with the same build may sign the same reports.
    shutil.copytree(user.home, other_user.home, dirs_exist_ok=True)
    assert other_user("signoff", "out/save.json").status == 0
    user.write("chaoskit-baseline.json", '{"version": 1, "findings": []}')
    assert user("signoff", "--verify").status == 1


def test_it_writes_over_an_earlier_signoff_and_over_no_other_file(user):
    project = Project(user)
    project.commit("notes.md", "# Notes")
    project.run()
    assert user("signoff", "--out", "notes").status == 2 and (user.home / "notes.md").read_text() == "# Notes"
    assert user("signoff", "--out", "release").status == 0
    project.commit("README", "")
    project.run()
    assert [user("signoff", "--out", "release").status for _ in range(2)] == [0, 0]
