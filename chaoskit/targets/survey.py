"""The record stage of `run`: the case scripts' work without any fault, from which the plan is made."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from chaoskit.core.errors import ChangeStopped, Inconclusive, StartAgain
from chaoskit.core.naming import Naming
from chaoskit.core.op import Op
from chaoskit.core.request import RunRequest
from chaoskit.core.schedule import CLEAN
from chaoskit.sweep.verify import VerifiedRun
from chaoskit.system.places import given_places, widened
from chaoskit.system.scratch import Scratch
from chaoskit.targets.case import Case
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.catalogue import catalogue
from chaoskit.targets.loader import load_target
from chaoskit.targets.worker_config import Confinement, WorkerConfig


@dataclass(frozen=True)
class Survey:
    phases_span: range  # The target's phases lie at these indexes.
    naming: Naming
    run: VerifiedRun
    confinement: Confinement

    @property
    def ops(self) -> list[Op]:
        return self.run.trace.ops


class Surveyor:
    def __init__(self, request: RunRequest, confinement: Confinement | None = None) -> None:
        self._request = request
        places = given_places(load_target(request).directories, "the target's directory")
        self.confinement = confinement or Confinement(places)

    def start_again(self, reason: StartAgain) -> None:
        if isinstance(reason, ChangeStopped):
            self.confinement = replace(self.confinement, places=widened(self.confinement.places, reason))
        else:
            self.confinement = replace(self.confinement, traces_helpers=True)

    def survey(self) -> Survey:
        """Records two clean runs. The plan is made from the first, and the second shows which names are temporary."""
        run, phases_span = self._clean_run(catalogue().exercise)
        second_run, _ = self._clean_run(catalogue().exercise)
        if not any(op.changes for op in run.trace.ops):
            raise Inconclusive(
                "the store changed nothing in its directory. Make the target keep its data in self.directory."
            )
        return Survey(phases_span, Naming([run.trace.ops, second_run.trace.ops]), run, self.confinement)

    def run_to_damage(self) -> tuple[VerifiedRun, Naming]:
        """Records the work after which files are damaged at rest, and does so again to tell the temporary names."""
        runs = [self._clean_run(catalogue().fill)[0] for _ in range(2)]
        return runs[0], Naming([run.trace.ops for run in runs])

    def _clean_run(self, work: Callable[[Case], None]) -> tuple[VerifiedRun, range]:
        config = WorkerConfig(self._request, self.confinement)
        with Scratch() as scratch, CaseRun(scratch, [CLEAN], config) as case_run:
            try:
                work(Case(case_run))
            finally:
                case_run.require_unstopped()
            run = case_run.verified_run()
            return run, range(case_run.phases_start, case_run.phases_end or len(run.trace.ops))
