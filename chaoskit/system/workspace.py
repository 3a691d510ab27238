"""Where CommandSystem runs one trial at a time: a data directory and a temporary one, inside the scratch directory."""

import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing

from chaoskit.core.errors import DISK_FULL, ToolError
from chaoskit.core.footprint import Footprint
from chaoskit.core.history import History
from chaoskit.core.run import Completed, Observation, State, Volume
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.interpose.launch import WATCHING_INTERPOSER, Launch, Watch
from chaoskit.interpose.recording import Recording, RecordingOptions
from chaoskit.system import disk
from chaoskit.system.mirror import Mirror
from chaoskit.system.scratch import Scratch
from chaoskit.workload.batch import BatchWorkload
from chaoskit.workload.script import Script


class Workspace:
    def __init__(self, scratch: Scratch, number: int, env: Mapping[str, str], interposer: str) -> None:
        self._scratch = scratch
        self._interposer = interposer
        self._home = scratch.root / str(number)
        self._home.mkdir()
        self._temporary = self._home / "tmp"
        self._shown_output = self._home / "stdout"
        self.directory = self._home / "data"
        self._mirror = Mirror(self.directory)
        self._env = {
            **env,
            "CHAOSKIT_DIR": str(self.directory),
            "PWD": str(self.directory),
            "TMPDIR": str(self._temporary),
        }

    def scan(self) -> Tree:
        return disk.scan(self.directory)[0]

    def known_files(self) -> Tree:
        """Does what `scan` does, but does not read the files that are as they were put here."""
        return self._mirror.scan()[0]

    def fill(self, tree: Tree) -> Volume:
        """Makes the directory hold exactly the tree."""
        return Volume(self.directory, tree, self._mirror.fill(tree))

    def note_run(self, trace: Trace) -> None:
        """Tells the workspace what a recording has done, so that its large files need not be copied anew."""
        self._mirror.note_run(trace)

    def record(
        self, command: Sequence[str], initial: Tree, options: RecordingOptions, extra_env: Mapping[str, str]
    ) -> Recording:
        """Prepares a run of the program. Its words may name the directory as {dir}, and a free port as {port}."""
        volume = self.fill(initial)
        env = {**self._fresh_env(), **extra_env}
        words = [word.replace("{dir}", str(self.directory)).replace("{port}", env["CHAOSKIT_PORT"]) for word in command]
        return Recording(self._scratch, words, volume, env, options)

    def record_helper(self, script: Script, state: State, options: RecordingOptions) -> Recording:
        volume = self.fill(state.tree)
        return Recording(self._scratch, script.command, volume, self._helper_env(script, state.history), options)

    def run_helper(self, script: Script, timeout_s: float) -> Completed:
        """Runs a helper on the directory as it is. Whatever it leaves running is killed."""
        return self._run_unrecorded(script.command, self._helper_env(script, None), timeout_s)

    def run_beside(self, recording: Recording, script: Script, timeout_s: float) -> Completed:
        """Runs a helper while the recorded program is still running, with the same port."""
        env = {**recording.env, **script.env, **self._shown(History())}
        return self._run_unrecorded(script.command, env, timeout_s)

    def recover(self, checker: Script, state: State, timeout_s: float, *, watch: bool) -> Observation:
        env = self._helper_env(checker, state.history)
        volume = None if state.in_place else self.fill(state.tree)
        if not (watch or self._mirror.needs_traces(state.tree)):
            return Observation(checker=self._run_unrecorded(checker.command, env, timeout_s))
        volume = volume or Volume(self.directory, *self._mirror.scan())
        self._mirror.note_untraced_run()  # This holds if the recording fails.
        options = (
            RecordingOptions(WATCHING_INTERPOSER, watch=Watch.READS) if watch else RecordingOptions(self._interposer)
        )
        workload = BatchWorkload(linger_s=0)
        with Recording(self._scratch, checker.command, volume, env, options) as recording:
            workload.start(recording)
            run = workload.finish(recording, timeout_s)
        self.note_run(run.trace)
        return Observation(
            checker=Completed(run.history.exit_status, run.history.output, run.errors, run.wall_s),
            footprint=Footprint.of(run.trace, str(self._shown_output)) if watch else None,
        )

    def _run_unrecorded(self, command: Sequence[str], env: Mapping[str, str], timeout_s: float) -> Completed:
        self._mirror.note_untraced_run()
        started = time.monotonic()
        with tempfile.TemporaryFile(dir=self._home) as output, tempfile.TemporaryFile(dir=self._home) as errors:
            launch = Launch(command, self.directory, env, stdout=output.fileno(), stderr=errors.fileno())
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
        disk.remove(self._temporary)
        self._temporary.mkdir()
        return self._env | {"CHAOSKIT_PORT": str(self._scratch.next_port(self))}

    def _helper_env(self, script: Script, history: History | None) -> dict[str, str]:
        return self._fresh_env() | script.env | ({} if history is None else self._shown(history))

    def _shown(self, history: History) -> dict[str, str]:
        """Gives the variables by which a checker sees the history."""
        self._shown_output.write_bytes(history.output)
        status = "" if history.exit_status is None else str(history.exit_status)
        return {"CHAOSKIT_STDOUT": str(self._shown_output), "CHAOSKIT_EXIT": status}
