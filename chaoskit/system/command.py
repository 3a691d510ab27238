"""The system of `check`: the user's command, set up once and then run any number of times from the same start.

The checker is the user's --verify or --observe command. It opens the store, so running it on a state is the recovery.
Without a checker nothing is run, and the oracle looks at the files themselves.
"""

import copy
import os
from collections.abc import Callable, Set
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from chaoskit.core.content import Content
from chaoskit.core.errors import ChangeStopped, StartAgain, UsageError
from chaoskit.core.fault import PAUSE, PAUSE_PROCESS
from chaoskit.core.ignoring import patterns_for
from chaoskit.core.notices import Notices
from chaoskit.core.op import READS, Flag, Kind
from chaoskit.core.pattern import some_paths
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Usage
from chaoskit.core.rule import Point, Rule
from chaoskit.core.run import Completed, Observation, Run, State
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.core.trace import LONG_OPS, Trace
from chaoskit.core.tree import Tree
from chaoskit.interpose.interposers import INTERPOSERS
from chaoskit.interpose.launch import WATCHING_INTERPOSER, Detail, Watch
from chaoskit.interpose.recording import Recording, RecordingOptions
from chaoskit.interpose.view import View
from chaoskit.system import copies, disk, environment, users
from chaoskit.system.places import Places, given_places, widened
from chaoskit.system.private_copies import copy_places
from chaoskit.system.resolver import Resolver
from chaoskit.system.scratch import Scratch
from chaoskit.system.timeouts import CLEAN_TIMEOUT_S, Timeouts
from chaoskit.system.workspace import Surroundings, Workspace
from chaoskit.workload.attended import Attendant, attend_once
from chaoskit.workload.batch import BatchWorkload
from chaoskit.workload.protocol import Workload
from chaoskit.workload.script import Script, with_directory

# A program that finds a terminal only because of --verify is asked to write to it as it would to a pipe.
_PLAIN_TERMINAL = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat"}


class CommandSystem:
    """This is a System: see protocol.py for what its public methods promise."""

    def __init__(
        self, request: CheckRequest, scratch: Scratch, workload: Workload | None = None, places: Places | None = None
    ) -> None:
        """Without `places`, those of --watch are watched."""
        self.timeouts = Timeouts(request.timeout_s)
        self.notices = Notices(patterns_for(request.ignore))
        self.home = str(scratch.root)
        self._scratch = scratch
        self._origin = Path(request.origin)
        self._places = given_places(request.watch, "--watch") if places is None else places
        self.notices.watched = [place.root for place in self._places]
        self._given_request = request
        self._given_workload = workload
        self._needs_terminal = request.verify is not None and request.ack is None
        self._checker: Script | None = None
        self._makes_long_traces = False
        self._has_watched_checker = False
        self._directory = scratch.root / "0" / "data"
        self.request = self._bring_in_copies(request)

    def _bring_in_copies(self, request: CheckRequest) -> CheckRequest:
        """Returns the request with the content of the small copies in it, for the report."""
        disk.remove(self._directory.parent)
        self._directory.mkdir(parents=True)
        copied = copies.bring_in(request.copies, self._directory, self._scratch.root)
        for path in environment.XDG_DIRECTORIES.values() if request.home else ():
            if not (self._directory / Path(path).parts[0]).is_symlink():
                with suppress(OSError):  # A copy may have put something else there.
                    (self._directory / path).mkdir(parents=True)
        if self._scratch.user:
            users.hand_over(self._scratch.user, self._directory, *self._directory.rglob("*"))
        return replace(request, copies=copied)

    def restarted(self, reason: StartAgain) -> Self:
        self._scratch.start_again(reason)
        places = widened(self._places, reason) if isinstance(reason, ChangeStopped) else self._places
        return type(self)(self._given_request, self._scratch, self._given_workload, places)

    @property
    def _can_mount(self) -> bool:
        return "views" not in INTERPOSERS[self.request.interposer].limits and not self._scratch.namespace_denial

    @cached_property
    def _surroundings(self) -> Surroundings:
        request, scratch = self.request, self._scratch
        sources = (self._origin, *(Path(item.source) for item in request.copies))
        return Surroundings(
            scratch,
            environment.inherited(self._origin, scratch.user),
            request.interposer,
            View(protected=[str(path.resolve()) for path in sources], ignored=self.notices.ignore_patterns),
            leads_home=request.home,
            private_copies=copy_places(self._places, self._directory, scratch, request.interposer),
        )

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(self._surroundings, 0)

    @cached_property
    def initial(self) -> Tree:
        """The initial state of every run. --setup is run only when that is first needed, so that a budget covers it."""
        volumes = self._surroundings.private_copies.paths
        if self.request.setup:
            self._run_setup(self.request.setup)
        # The tree reads its files on demand, so they move to where no trial changes them.
        kept = self._scratch.root / "initial"
        disk.remove_with_copies(kept)
        disk.move_with_copies(self._directory, kept)
        return disk.scan(kept, volumes)[0]

    def _run_setup(self, text: str) -> None:
        before = self.workspace.scan()
        limit_s = min(CLEAN_TIMEOUT_S, self.timeouts.budget.until_cutoff_s)
        done = self.workspace.run_helper(self._script(text, before), limit_s)
        if done.status is None:
            self.timeouts.require_time()
        if done.status != 0:
            where = "If it misses a file: it runs in a scratch directory, which holds only what --copy names."
            raise UsageError(done.describe("--setup") + ("" if done.status is None else f"\n{where}"))
        if before.volumes:
            gone = dict(before.walk()).keys() - dict(self.workspace.scan().walk()).keys()
            self._surroundings.private_copies.require_unmoved(sorted(gone))

    @cached_property
    def _command(self) -> list[str]:
        words = self.request.command
        return words if self._scratch.is_function(words) else self._resolver(self.initial).command(words)

    @cached_property
    def _workload(self) -> Workload:
        return self._given_workload or self._default_workload()

    def _resolver(self, tree: Tree) -> Resolver:
        return Resolver(self._origin, dict(tree.walk()))

    def _script(self, text: str, tree: Tree) -> Script:
        """A program that the text names is looked for in `tree` first, and then where the user stands."""
        return Script(with_directory(self._resolver(tree).shell(text)), self._scratch.is_function([text]))

    def _default_workload(self) -> Workload:
        return BatchWorkload(self.request.ack, needs_terminal=self._needs_terminal)

    def _checker_script(self, text: str, clean_result: Tree) -> Script:
        return self._script(text, clean_result)

    def prepare(
        self,
        schedule: Schedule,
        *,
        stacks: bool = False,
        abridges: bool = False,
        detail: Detail = Detail.WHOLE,
        start: Tree | None = None,
        looks: Set[Kind] = frozenset(),
    ) -> Recording:
        """Gives a recording with the schedule's rules armed, whose program is not started yet."""
        looks = schedule.looks.union(looks, READS if self.request.reads else ())
        interposer = WATCHING_INTERPOSER if schedule.holds_syncs else self.request.interposer
        options = RecordingOptions(
            interposer,
            looks=looks - {Kind.OPENED},
            watch=Watch.OPENS if Kind.OPENED in looks else None,
            stacks=stacks,
            abridges=abridges,
            detail=detail,
            holds_syncs=schedule.holds_syncs,
        )
        extra_env = _PLAIN_TERMINAL if self._needs_terminal else {}
        initial = start or self.initial
        recording = self.workspace.record(self._command, initial, self._workload.adjust(options), extra_env)
        return self._armed(recording, schedule)

    def _armed(self, recording: Recording, schedule: Schedule) -> Recording:
        for rule in schedule.armed_rules:
            recording.arm(rule, self.request.seed)
        return recording

    def run(
        self,
        schedule: Schedule,
        *,
        whole: bool = False,
        hold: tuple[Point, Attendant] | None = None,
        start: Tree | None = None,
        looks: Set[Kind] = frozenset(),
    ) -> Run:
        self.timeouts.require_time()
        abridges = self._makes_long_traces and not whole
        with self.prepare(schedule, abridges=abridges, start=start, looks=looks) as recording:
            if hold:
                self._start_and_hold(recording, *hold)
            else:
                self._workload.start(recording)
            run = self._workload.finish(recording, self.timeouts.limit_s)
        self.workspace.note_run(run.trace)
        self.notices.take_from(run.trace)
        self.notices.take_opened_from(run.trace, self.home)
        self.timeouts.note(run.wall_s, timed_out=run.timed_out)
        self._makes_long_traces |= len(run.trace.ops) > LONG_OPS
        return run

    def run_for_listing(self, detail: Detail) -> Run:
        """Makes a clean run whose trace can't be replayed."""
        with self.prepare(CLEAN, detail=detail) as recording:
            self._workload.start(recording)
            run = self._workload.finish(recording, self.timeouts.limit_s)
        self.notices.take_from(run.trace)
        return run

    def _start_and_hold(self, recording: Recording, point: Point, attendant: Attendant) -> None:
        # A debugger stops the other threads itself, and can't attach to a process that is stopped already.
        fault = PAUSE if attendant.uses_debugger else PAUSE_PROCESS
        pause = recording.processes.arm(Rule(fault, (point,)))
        self._workload.start(recording)
        if recording.processes.wait(lambda: pause.count, self.timeouts.limit_s):
            attend_once(recording, pause, attendant)

    def do_without_terminal(self) -> bool:
        had_terminal, self._needs_terminal = self._needs_terminal, False
        self._workload = self._given_workload or self._default_workload()
        return had_terminal

    def observe_before_the_end(self) -> Completed | None:
        """A program that ends by itself has no such time."""
        return None

    def adapt_to(self, clean: Trace) -> None:
        """Looks for the checker only now, since it may be a file that the program itself writes."""
        self._warn_of_leftovers(clean)
        linked = self._surroundings.private_copies.linked_elsewhere
        if cut := sorted(path for path in linked if clean.initial.node_at(path) in clean.changed_nodes):
            self.notices.warn(
                f"{some_paths(cut)} has a hard link elsewhere, where no change shows. --watch a directory with both."
            )
        if self.request.checker is not None:
            self._checker = self._checker_script(self.request.checker, clean.final)

    def _warn_of_leftovers(self, clean: Trace) -> None:
        """A file that the program makes in /tmp is taken for temporary. If it stays, it may well be data."""
        made = set(self._scratch.temporary_paths()).intersection(clean.notes(Kind.OUTSIDE))
        on_disk = (path for path in made if not path.startswith("/dev/shm/"))
        if left := sorted(path for path in on_disk if os.path.isfile(path) or os.path.isdir(path)):
            self.notices.warn(
                f"the program leaves {some_paths(left)} behind, unjudged and shared by all trials. If that holds data, "
                "make the directory first, so that it is watched."
            )

    def recover(self, state: State, *, watch: bool = False) -> Observation:
        if not self._checker:
            return Observation(files=self.workspace.start_as_it_is().initial if state.in_place else state.tree)
        self.timeouts.require_time()
        observation = self.workspace.recover(self._checker, state, self.timeouts.limit_s, watch=watch)
        assert observation.checker
        if observation.footprint and not self._has_watched_checker:
            self._has_watched_checker = True
            self.notices.note_opened(observation.footprint.outside, self.home)
        self.timeouts.note(observation.checker.wall_s, timed_out=observation.checker.status is None)
        return observation

    def _prepare_recovery(
        self, state: State, schedule: Schedule, looks: Set[Kind] = frozenset(), *, stacks: bool = False
    ) -> Recording:
        assert self._checker
        options = RecordingOptions(self.request.interposer, looks=schedule.looks.union(looks), stacks=stacks)
        return self._armed(self.workspace.record_helper(self._checker, state, options), schedule)

    def record_recovery(self, state: State, schedule: Schedule = CLEAN, looks: Set[Kind] = frozenset()) -> Run:
        """Whatever the checker leaves running, such as a server, is killed at once, as after any other recovery."""
        self.timeouts.require_time()
        workload = BatchWorkload(linger_s=0)
        with self._prepare_recovery(state, schedule, looks) as recording:
            workload.start(recording)
            run = workload.finish(recording, self.timeouts.limit_s)
        self.workspace.note_run(run.trace)
        self.timeouts.note(run.wall_s, timed_out=run.timed_out)
        return run

    def current_files(self) -> Tree:
        return self.workspace.scan()

    def keep_files(self, destination: Path) -> None:
        disk.copy(self.workspace.directory, destination, self.notices.watched)

    def call_site(self, point: Point, schedule: Schedule) -> str:
        looks = Rule(PAUSE, (point,)).looks
        return self._site_in(self.prepare(schedule, stacks=True, looks=looks), self._workload, point)

    def recovery_call_site(self, point: Point, state: State) -> str:
        looks = Rule(PAUSE, (point,)).looks
        return self._site_in(self._prepare_recovery(state, CLEAN, looks, stacks=True), BatchWorkload(), point)

    def _site_in(self, recording: Recording, workload: Workload, point: Point) -> str:
        with recording:
            pause = recording.arm(Rule(PAUSE, (point,)))
            workload.start(recording)
            is_paused = recording.processes.wait(lambda: pause.count, self.timeouts.limit_s)
            return recording.call_site(pause) if is_paused else ""

    def _stores_own_path(self, clean: Trace) -> bool:
        path = str(self.workspace.directory)
        encoded = os.fsencode(path)
        if any(encoded in op.data or path in op.source for op in clean.ops if op.changes):
            return True
        return any(_holds(file, encoded) for file in self.initial.files().values())

    def replicas(self, count: int, clean: Trace) -> list[Self]:
        """A further volume may know the directory by a hash of its path, which no search for that path would find."""
        if count == 1:
            return [self]
        stores_path = self._stores_own_path(clean)
        shares_path = (stores_path or bool(self._places)) and self._can_mount and not self._moves_files_far(clean)
        if stores_path and not shares_path:
            self.notices.warn("the data holds its directory's path, so trials run there, one at a time.")
            return [self]
        systems = [self]
        for number in range(1, count):
            disk.remove(self._scratch.root / str(number))
            replica = copy.copy(self)
            replica.workspace = Workspace(self._surroundings, number, as_the_first=shares_path)
            systems.append(replica)
        return systems

    def _moves_files_far(self, clean: Trace) -> bool:
        """A rename from or to somewhere outside the workspace would fail if that were a mount of its own."""
        ends = (
            op.path if op.leads_outside else op.source
            for op in clean.ops
            if op.leads_outside or op.flags & Flag.FROM_OUTSIDE
        )
        return not all(Path(path).is_relative_to(self._directory.parent) for path in ends)

    def meter(self) -> Callable[[], Usage]:
        return self._scratch.meter()

    def stop(self) -> None:
        self._scratch.stop()


def _holds(file: Content | str, wanted: bytes) -> bool:
    """Looks in a symlink's target, or in a file's content, where it may lie across two blocks."""
    if isinstance(file, str):
        return wanted in os.fsencode(file)
    previous = b""
    for _, block in file.blocks():
        if wanted in previous[-len(wanted) :] + block:
            return True
        previous = block
    return False
