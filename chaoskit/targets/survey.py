"""The record stage of `run`: the case scripts' work without any fault, from which the plan is made."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from chaoskit.core.errors import ChangeStopped, Inconclusive, StartAgain, UsageError
from chaoskit.core.naming import Naming
from chaoskit.core.notices import Notices
from chaoskit.core.op import Op
from chaoskit.core.request import RunRequest
from chaoskit.core.rule import Phase, locate, phase_steps
from chaoskit.core.schedule import CLEAN
from chaoskit.sweep.verify import VerifiedRun
from chaoskit.system.places import given_places, widened
from chaoskit.targets.abilities import abilities_of
from chaoskit.targets.case import Case
from chaoskit.targets.case_run import CaseRun, scratch_for
from chaoskit.targets.catalogue import catalogue
from chaoskit.targets.loader import load_target
from chaoskit.targets.setting_up import Templates
from chaoskit.targets.worker_config import Confinement, WorkerConfig
from chaoskit.workload.generator import Abilities


@dataclass(frozen=True)
class Survey:
    phases_span: range  # The target's phases lie at these indexes.
    naming: Naming
    run: VerifiedRun
    confinement: Confinement
    abilities: Abilities
    left_out: Mapping[str, str]  # This says why the target gets no work of some kinds, such as deletes.

    @property
    def ops(self) -> list[Op]:
        return self.run.trace.ops

    def reached_among(self, phases: Sequence[Phase]) -> list[str]:
        found = {each.name: locate(phase_steps(each.name, phases), self.ops, self.phases_span.start) for each in phases}
        return [name for name, index in found.items() if index is not None]


class Surveyor:
    def __init__(self, request: RunRequest, templates: Templates, known: Survey | None = None) -> None:
        """`known` is the survey of an earlier run of the same target."""
        self._request = request
        self._templates = templates
        places = given_places(load_target(request).directories, "the target's directory")
        self._confinement = known.confinement if known else Confinement(places)
        self._abilities = (
            known.abilities if known else abilities_of(load_target(request), lambda values, key_count: "")[0]
        )

    def config(self) -> WorkerConfig:
        """Gives what every run of a script must know. The first call runs the target's `setup`."""
        config = WorkerConfig(self._request, self._confinement, self._abilities)
        return replace(config, template=self._templates.directory_for(config))

    def start_again(self, reason: StartAgain) -> None:
        if isinstance(reason, ChangeStopped):
            self._confinement = replace(self._confinement, places=widened(self._confinement.places, reason))
        else:
            self._confinement = replace(self._confinement, traces_helpers=True)

    def survey(self, notices: Notices | None = None) -> Survey:
        """Records two clean runs. The plan is made from the first, and the second shows which names are temporary."""
        target = load_target(self._request)
        if missing := catalogue().missing_for(target):
            raise UsageError(missing)
        self._abilities, left_out = abilities_of(target, self._probe)
        run, phases_span = self._clean_run(catalogue().exercise)
        second_run, _ = self._clean_run(catalogue().exercise, notices)
        if not any(op.changes for op in run.trace.ops):
            raise Inconclusive(
                "the store changed nothing in its directory. Make the target keep its data in self.directory."
            )
        naming = Naming([run.trace.ops, second_run.trace.ops])
        return Survey(phases_span, naming, run, self._confinement, self._abilities, left_out)

    def run_to_damage(self) -> tuple[VerifiedRun, Naming]:
        """Records the work after which files are damaged at rest, and does so again to tell the temporary names."""
        runs = [self._clean_run(catalogue().fill)[0] for _ in range(2)]
        return runs[0], Naming([run.trace.ops for run in runs])

    def _probe(self, values: Sequence[str], key_count: int) -> str:
        if self._request.target in catalogue().TARGETS:
            return ""
        with self._case_run() as case_run:
            return catalogue().why_it_cannot_take(Case(case_run), values, key_count)

    def _clean_run(self, work: Callable[[Case], None], notices: Notices | None = None) -> tuple[VerifiedRun, range]:
        """With `notices`, the files that the store opens or runs are noted there."""
        with self._case_run() as case_run:
            case_run.notes_opens = notices is not None
            work(Case(case_run))
            run = case_run.verified_run()
            if notices:
                for recording in case_run.recordings:
                    notices.take_opened_from(recording.trace(), str(case_run.scratch.root))
            return run, range(case_run.phases_start, case_run.phases_end or len(run.trace.ops))

    @contextmanager
    def _case_run(self) -> Iterator[CaseRun]:
        config = self.config()
        with (
            scratch_for(replace(self._request, max_memory_bytes=None)) as scratch,
            CaseRun(scratch, [CLEAN], config) as case_run,
        ):
            try:
                yield case_run
            finally:
                case_run.require_unstopped()
