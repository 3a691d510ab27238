"""Where CommandSystem runs one trial at a time: a data directory and a temporary one, inside the scratch directory."""

import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing

from chaoskit.core.errors import DISK_FULL, ToolError
from chaoskit.core.history import History
from chaoskit.core.op import Kind
from chaoskit.core.run import Completed, State, Volume
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.interpose.process_tree import Launch
from chaoskit.interpose.recording import Recording, RecordingOptions
from chaoskit.system import disk
from chaoskit.system.scratch import Scratch
from chaoskit.workload.batch import BatchWorkload
from chaoskit.workload.script import Script


class Workspace:
    """Rebuilding a large directory for each state would be slow, so with `patches` its files are patched instead.

    That needs `known_tree`, which is what the directory holds now. To keep it known, helpers are recorded too.
    """

    def __init__(self, scratch: Scratch, number: int, env: Mapping[str, str], interposer: str) -> None:
        self.patches = False
        self.known_tree: Tree | None = None
        self._scratch = scratch
        self._interposer = interposer
        self._home = scratch.root / str(number)
        self._home.mkdir()
        self._temporary = self._home / "tmp"
        self.directory = self._home / "data"
        self._env = {
            **env,
            "CHAOSKIT_DIR": str(self.directory),
            "PWD": str(self.directory),
            "TMPDIR": str(self._temporary),
        }

    def scan(self) -> Tree:
        return disk.scan(self.directory)[0]

    def fill(self, tree: Tree) -> Volume:
        """Makes the directory hold exactly the tree."""
        former_tree = self._forget_tree()
        if former_tree:
            former = self.directory.rename(self._home / "former")
            nodes = disk.build(tree, self.directory, disk.spares_in(former, former_tree))
            disk.remove(former)
        else:
            disk.remove(self.directory)
            nodes = disk.build(tree, self.directory)
        self.known_tree = tree if self.patches else None
        return Volume(self.directory, tree, nodes)

    def note_run(self, trace: Trace) -> None:
        """Notes what the directory holds after a run, if the workspace patches and the trace was understood."""
        self.known_tree = trace.final if self.patches and not trace.notes(Kind.UNKNOWN) else None

    def record(self, command: Sequence[str], initial: Tree, options: RecordingOptions) -> Recording:
        """Prepares a run of the program. Its words may name the directory as {dir}, and a free port as {port}."""
        volume = self.fill(initial)
        self._forget_tree()
        env = self._fresh_env()
        words = [word.replace("{dir}", str(self.directory)).replace("{port}", env["CHAOSKIT_PORT"]) for word in command]
        return Recording(self._scratch, words, volume, env, options)

    def record_helper(self, script: Script, state: State, options: RecordingOptions) -> Recording:
        volume = self.fill(state.tree)
        self._forget_tree()
        return Recording(self._scratch, script.command, volume, self._helper_env(script, state.history), options)

    def run_helper(self, script: Script, timeout_s: float, history: History | None = None) -> Completed:
        """Runs a helper on the directory as it is. Whatever it leaves running is killed."""
        env = self._helper_env(script, history)
        if tree := self._forget_tree():
            return self._run_recorded(script.command, env, timeout_s, tree)
        return self._run_unrecorded(script.command, env, timeout_s)

    def _forget_tree(self) -> Tree | None:
        """Call this before anything may change the directory. Returns what it was known to hold."""
        tree, self.known_tree = self.known_tree, None
        return tree

    def _run_recorded(self, command: Sequence[str], env: Mapping[str, str], timeout_s: float, tree: Tree) -> Completed:
        volume = Volume(self.directory, tree, disk.nodes_in(self.directory, tree))
        workload = BatchWorkload(linger_s=0)
        with Recording(self._scratch, command, volume, env, RecordingOptions(self._interposer)) as recording:
            workload.start(recording)
            run = workload.finish(recording, timeout_s)
        self.note_run(run.trace)
        return Completed(run.history.exit_status, run.history.output, run.errors, run.wall_s)

    def _run_unrecorded(self, command: Sequence[str], env: Mapping[str, str], timeout_s: float) -> Completed:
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
        env = self._fresh_env() | script.env
        if history is not None:
            stdout = self._home / "stdout"
            stdout.write_bytes(history.output)
            env["CHAOSKIT_STDOUT"] = str(stdout)
            env["CHAOSKIT_EXIT"] = "" if history.exit_status is None else str(history.exit_status)
        return env
