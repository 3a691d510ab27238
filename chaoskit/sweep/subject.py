"""The user's program, set up and ready to be run any number of times from the same start."""

from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from chaoskit.core.content import Content
from chaoskit.core.errors import Inconclusive, UsageError
from chaoskit.core.op import CHANGES, Kind
from chaoskit.core.pattern import some_paths
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Usage
from chaoskit.core.rule import Point, Rule
from chaoskit.core.timeline import excerpt
from chaoskit.core.trace import LONG_OPS, Trace, require_replay, require_understood
from chaoskit.core.tree import Tree
from chaoskit.sweep.program import Recording, Streams
from chaoskit.sweep.servers import after_restart, client_script
from chaoskit.sweep.slot import Run, Slot, Start, environment, run_to_end, site_in
from chaoskit.system import copies, disk
from chaoskit.system.resolver import Resolver
from chaoskit.system.scratch import Scratch

CLEAN_TIMEOUT_S = 300.0
_MIN_TIMEOUT_S = 10.0
_TIMEOUT_FACTOR = 10
_LARGE_BYTES = 16 << 20


class Subject:
    def __init__(self, request: CheckRequest, scratch: Scratch) -> None:
        self._scratch = scratch
        self.origin = Path(request.origin)
        self._env = environment(self.origin)
        self.slots = [Slot(scratch, 0, self._env, request.interposer)]
        self.request = request
        self.initial = self._set_up()
        is_function = scratch.is_function(request.command)
        self._command = request.command if is_function else self.resolver(self.initial).command(request.command)
        self._slowest_s, self._is_long = 0.0, False
        sizes = (file.size for file in self.initial.files().values() if isinstance(file, Content))
        self.slots[0].is_large = sum(sizes) > _LARGE_BYTES

    def resolver(self, tree: Tree) -> Resolver:
        return Resolver(self.origin, dict(tree.walk()))

    def _set_up(self) -> Tree:
        slot, request = self.slots[0], self.request
        slot.fill(Tree())
        copied = [copies.bring_in(item, slot.directory, self._scratch.root) for item in request.copies]
        self.request = msgspec.structs.replace(request, copies=copied)
        if request.setup:
            done = slot.shell(self.resolver(slot.scan()).shell(request.setup), CLEAN_TIMEOUT_S)
            if done.status != 0:
                where = "It runs in a scratch directory, which holds only what --copy names."
                raise UsageError(f"{done.describe('--setup')}\n{where}")
        return disk.scan(slot.directory.rename(self._scratch.root / "initial"))[0]

    def add_slots(self, count: int) -> None:
        self.slots += [
            Slot(self._scratch, number, self._env, self.request.interposer) for number in range(len(self.slots), count)
        ]
        for slot in self.slots:
            slot.is_large = self.slots[0].is_large

    def note_duration(self, wall_s: float) -> None:
        self._slowest_s = max(self._slowest_s, wall_s)

    @property
    def timeout_s(self) -> float:
        return self.request.timeout_s or max(_MIN_TIMEOUT_S, _TIMEOUT_FACTOR * self._slowest_s)

    def prepare(
        self,
        slot: Slot,
        streams: Streams | None = None,
        *,
        reads: bool = False,
        stacks: bool = False,
        records: bool = True,
    ) -> Recording:
        streams = streams or ("pipe" if self.request.ack is None else "terminal")
        client = self.request.client and client_script(
            self._script(self.request.ready), self._script(self.request.client)
        )
        reads |= self.request.reads
        return slot.prepare(
            self._command, self.initial, streams, reads=reads, stacks=stacks, client=client, records=records
        )

    def _script(self, script: str | None, tree: Tree | None = None) -> str:
        return self.resolver(tree or self.initial).shell(script or "")

    def checker(self, script: str | None, tree: Tree) -> str:
        """For a server, it first starts that again on the state."""
        if self.request.client and not self.request.offline:
            return after_restart(self._command, self._script(self.request.ready), self._script(script, tree))
        return self._script(script, tree)

    def run(
        self,
        slot: Slot,
        rules: Sequence[Rule],
        start: Start | None = None,
        timeout_s: float | None = None,
        *,
        whole: bool = False,
    ) -> Run:
        """Once the program is known to make a long trace, it is abridged unless it is wanted `whole`."""
        recording = self.prepare(slot, reads=any(rule.needs_reads for rule in rules))
        recording.abridges = self._is_long and not (whole or self.request.client)
        run = run_to_end(recording, rules, timeout_s or self.timeout_s, start)
        self._is_long |= len(run.trace.ops) > LONG_OPS
        slot.note_run(run.trace)
        return run

    def site_of(self, slot: Slot, faults: Sequence[Rule], point: Point) -> str:
        return site_in(self.prepare(slot, stacks=True), faults, point, self.timeout_s)

    def meter(self) -> Callable[[], Usage]:
        return self._scratch.meter()

    def stop(self) -> None:
        self._scratch.stop()

    def record(self) -> Run:
        """One run without a fault, which is checked for all that would make its trace unfit to plan from."""
        slot = self.slots[0]
        usage, run = self.meter(), self.run(slot, [], timeout_s=self.request.timeout_s or CLEAN_TIMEOUT_S)
        if (limit := self.request.max_memory_bytes) and usage().peak_bytes > limit:
            raise Inconclusive(f"without any fault, the program uses more than the {limit >> 20} MiB of --max-memory.")
        self.note_duration(run.wall_s)
        self.refuse_changes_at_home(run.trace, "No fault was injected.")
        if self.request.client and (run.timed_out or run.trace.told().status):
            what = "the server never gets --ready, or --client does not end" if run.timed_out else "--client fails"
            raise Inconclusive(f"without any fault, {what}.\n{excerpt(run.errors)}".strip())
        if run.timed_out:
            raise Inconclusive(f"the program does not end in {run.wall_s:.0f} s without any fault. Raise --timeout.")
        require_understood(run.trace)
        if status := run.trace.told().status:
            said = excerpt(run.errors) or excerpt(run.trace.told().output)
            raise Inconclusive(
                f"the program exits {status} without any fault. It runs in a scratch directory: "
                "give it its files with --copy or --setup." + f"\n{said}" * bool(said)
            )
        require_replay(run.trace, slot.scan())
        self._require_activity(run.trace)
        return run

    def _outside(self, trace: Trace) -> list[str]:
        paths = (path for path in trace.notes(Kind.OUTSIDE) if not path.startswith(("/dev/", "/proc/")))
        return [path for path in paths if not path.endswith(" (deleted)")]  # as is the file behind its stderr

    def refuse_changes_at_home(self, trace: Trace, comfort: str) -> None:
        homes = [self.origin, *(Path(item.source).resolve() for item in self.request.copies)]
        paths = [path for path in map(Path, trace.notes(Kind.OUTSIDE)) if not path.is_relative_to(self._scratch.root)]
        if changed := [str(path) for path in paths if any(path.is_relative_to(home) for home in homes)]:
            raise Inconclusive(
                f"the program changed your own files: {some_paths(changed)}. {comfort} "
                "Make it use its working directory, or pass it {dir} or $CHAOSKIT_DIR."
            )

    def _require_activity(self, trace: Trace) -> None:
        if not any(op.kind in CHANGES for op in trace.ops):
            outside = self._outside(trace)
            where = f"It wrote to {some_paths(outside)}." if outside else "It wrote no file anywhere."
            raise Inconclusive(
                f"the program changed nothing in the data directory. {where} "
                "Make it keep its data in its working directory, or pass it {dir} or $CHAOSKIT_DIR."
            )

    def stores_own_path(self, trace: Trace) -> bool:
        """Such a state is valid only at the path where it was made."""
        path = str(self.slots[0].directory)
        needle = path.encode()

        def holds(file: Content | str) -> bool:
            if isinstance(file, str):
                return path in file
            previous = b""
            for _, block in file.blocks():
                if needle in previous[-len(needle) :] + block:
                    return True
                previous = block
            return False

        written = (needle in op.data or path in op.source for op in trace.ops if op.changes)
        return any(written) or any(map(holds, self.initial.files().values()))
