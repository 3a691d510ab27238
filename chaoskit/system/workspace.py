"""Where CommandSystem runs one trial at a time, inside the scratch directory.

A workspace has a data directory, a temporary one, and a private copy of each further volume.
"""

import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from chaoskit.core.errors import DISK_FULL, ToolError
from chaoskit.core.footprint import Footprint
from chaoskit.core.history import History
from chaoskit.core.run import Completed, Observation, Start, State, crash_signal_of
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.interpose.launch import WATCHING_INTERPOSER, Launch, Watch
from chaoskit.interpose.recording import Recording, RecordingOptions
from chaoskit.interpose.view import Bind, View
from chaoskit.system import disk, environment, users
from chaoskit.system.mirror import Mirror
from chaoskit.system.private_copies import PrivateCopies, renamed_in
from chaoskit.system.scratch import Scratch
from chaoskit.workload.batch import BatchWorkload
from chaoskit.workload.script import FAULT_VARIABLE, Script, filled_in


@dataclass(frozen=True)
class Surroundings:
    """What all the workspaces of one system have in common."""

    scratch: Scratch
    env: Mapping[str, str]
    interposer: str
    view: View
    leads_home: bool
    private_copies: PrivateCopies


class Workspace:
    def __init__(self, surroundings: Surroundings, number: int, *, as_the_first: bool = False) -> None:
        """With `as_the_first`, a mount shows the programs this workspace at the path of number 0."""
        self._scratch = scratch = surroundings.scratch
        self._interposer = surroundings.interposer
        self._private_copies = surroundings.private_copies
        self._home = scratch.root / str(number)
        self._home.mkdir(exist_ok=True)
        users.hand_over(scratch.user, self._home)
        self._seen_home = scratch.root / "0" if as_the_first else self._home
        self.directory = self._home / "data"
        self._seen_directory = self._seen_home / "data"
        self._copies = disk.copies_of(self._private_copies.paths, self.directory)
        self._mirrors = [Mirror(self.directory), *(Mirror(copy, path) for path, copy in self._copies.items())]
        if self._copies:
            disk.home_of_copies(self.directory).mkdir(exist_ok=True)
        binds = [Bind(str(self._home), str(self._seen_home))] if as_the_first else []
        view = replace(surroundings.view, binds=binds, directory=self._seen_directory)
        self._view = self._private_copies.view_from(view, self._seen_directory)
        self._env = {
            **surroundings.env,
            "CHAOSKIT_DIR": str(self._seen_directory),
            "PWD": str(self._seen_directory),
            "TMPDIR": str(self._seen_home / "tmp"),
        }
        if surroundings.leads_home:
            self._env |= environment.leading_home(self._seen_directory, self._seen_home / "tmp")

    def scan(self) -> Tree:
        return disk.scan(self.directory, list(self._copies))[0]

    def start_as_it_is(self) -> Start:
        """Does what `scan` does, but does not read the files that are as they were put here."""
        tree, nodes = disk.scan(self.directory, list(self._copies))
        for mirror in self._mirrors:
            mirror.spare_reading(tree, nodes)
        return Start(self.directory, tree, nodes, self._copies)

    def fill(self, tree: Tree) -> Start:
        """Makes the directory and the private copies hold exactly the tree."""
        nodes: disk.Nodes = {}
        for mirror in self._mirrors:
            nodes |= mirror.fill(tree)
        return Start(self.directory, tree, nodes, self._copies)

    def note_run(self, trace: Trace) -> None:
        """Tells the workspace what a recording has done, so that its large files need not be copied anew."""
        for mirror in self._mirrors:
            mirror.note_run(trace)
        if self._copies:
            self._private_copies.require_unmoved(renamed_in(trace))

    def _note_untraced_run(self) -> None:
        for mirror in self._mirrors:
            mirror.note_untraced_run()

    def record(
        self, command: Sequence[str], initial: Tree, options: RecordingOptions, extra_env: Mapping[str, str]
    ) -> Recording:
        """Prepares a run of the program. Its words may name the directory as {dir}, and a free port as {port}."""
        start = self.fill(initial)
        env = {**self._fresh_env(), **extra_env}
        words = [filled_in(word, env["CHAOSKIT_DIR"], env["CHAOSKIT_PORT"]) for word in command]
        return Recording(self._scratch, words, start, env, options, self._view)

    def record_helper(self, script: Script, state: State, options: RecordingOptions) -> Recording:
        start = self.fill(state.tree)
        env = self._helper_env(script, state)
        return Recording(self._scratch, script.command, start, env, options, self._view)

    def run_helper(self, script: Script, timeout_s: float) -> Completed:
        """Runs a helper on the directory as it is. Whatever it leaves running is killed."""
        return self._run_unrecorded(script.command, self._helper_env(script, None), timeout_s)

    def run_beside(self, recording: Recording, script: Script, timeout_s: float) -> Completed:
        """Runs a helper while the recorded program is still running, with the same port."""
        env = {**recording.env, **script.env, **self._shown(History())}
        return self._run_unrecorded(script.command, env, timeout_s)

    def recover(self, checker: Script, state: State, timeout_s: float, *, watch: bool) -> Observation:
        env = self._helper_env(checker, state)
        start = None if state.in_place else self.fill(state.tree)
        if not (watch or self._mirrors[0].needs_traces(state.tree)):
            return Observation(checker=self._run_unrecorded(checker.command, env, timeout_s))
        start = start or self.start_as_it_is()
        self._note_untraced_run()  # This holds if the recording fails.
        options = (
            RecordingOptions(WATCHING_INTERPOSER, watch=Watch.READS) if watch else RecordingOptions(self._interposer)
        )
        workload = BatchWorkload(linger_s=0)
        with Recording(self._scratch, checker.command, start, env, options, self._view) as recording:
            workload.start(recording)
            run = workload.finish(recording, timeout_s)
        self.note_run(run.trace)
        return Observation(
            checker=Completed(
                run.history.exit_status, run.history.output, run.errors, run.wall_s, crash_signal_of(run.trace)
            ),
            footprint=Footprint.of(run.trace, env["CHAOSKIT_STDOUT"]) if watch else None,
        )

    def _run_unrecorded(self, command: Sequence[str], env: Mapping[str, str], timeout_s: float) -> Completed:
        self._note_untraced_run()
        started = time.monotonic()
        with tempfile.TemporaryFile(dir=self._home) as output, tempfile.TemporaryFile(dir=self._home) as errors:
            launch = Launch(
                command, self.directory, env, stdout=output.fileno(), stderr=errors.fileno(), view=self._view
            )
            with closing(self._scratch.launch(launch)) as processes:
                processes.start()
                processes.wait(lambda: processes.status is not None, timeout_s)
                status = processes.status
                wall_s = time.monotonic() - started
            # A helper that fails on a full disk may have failed for that alone.
            if status and not os.statvfs(self._home).f_bavail:
                raise ToolError(DISK_FULL)
            output.seek(0)
            errors.seek(0)
            return Completed(status, output.read(), errors.read(), wall_s)

    def _fresh_env(self) -> dict[str, str]:
        """Each launch gets an empty $TMPDIR and a free port."""
        temporary = self._home / "tmp"
        disk.remove(temporary)
        temporary.mkdir(0o700)
        users.hand_over(self._scratch.user, temporary)
        return self._env | {"CHAOSKIT_PORT": str(self._scratch.next_port(self))}

    def _helper_env(self, script: Script, state: State | None) -> dict[str, str]:
        return self._fresh_env() | script.env | (self._shown(state.history, state.fault) if state else {})

    def _shown(self, history: History, fault: str = "") -> dict[str, str]:
        """Gives the variables by which a checker sees the history and the fault."""
        shown = self._home / "stdout"
        shown.unlink(missing_ok=True)  # A helper may have put a link to one of the user's files here.
        shown.write_bytes(history.output)
        users.hand_over(self._scratch.user, shown)
        status = "" if history.exit_status is None else str(history.exit_status)
        return {"CHAOSKIT_STDOUT": str(self._seen_home / "stdout"), "CHAOSKIT_EXIT": status, FAULT_VARIABLE: fault}
