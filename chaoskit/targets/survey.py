"""The record stage of `run`: the case scripts' work without any fault, from which the plan is made."""

from dataclasses import dataclass

from chaoskit.core.errors import Inconclusive
from chaoskit.core.naming import Naming
from chaoskit.core.op import Op
from chaoskit.core.request import RunRequest
from chaoskit.core.schedule import CLEAN
from chaoskit.sweep.verify import VerifiedRun
from chaoskit.system.scratch import Scratch
from chaoskit.targets.case import Case
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.catalogue import catalogue
from chaoskit.targets.worker_config import WorkerConfig


@dataclass(frozen=True)
class Survey:
    phases_span: range  # The target's phases lie at these indexes.
    naming: Naming
    run: VerifiedRun

    @property
    def ops(self) -> list[Op]:
        return self.run.trace.ops


def survey(request: RunRequest) -> Survey:
    """Records two clean runs. The plan is made from the first, and the second shows which file names are temporary."""
    run, phases_span = _clean_run(request)
    second_run, _ = _clean_run(request)
    if not any(op.changes for op in run.trace.ops):
        raise Inconclusive(
            "the store changed nothing in its directory. Make the target keep its data in self.directory."
        )
    return Survey(phases_span, Naming([run.trace.ops, second_run.trace.ops]), run)


def _clean_run(request: RunRequest) -> tuple[VerifiedRun, range]:
    with Scratch() as scratch, CaseRun(scratch, [CLEAN], WorkerConfig(request)) as case_run:
        catalogue().exercise(Case(case_run))
        run = case_run.verified_run()
        return run, range(case_run.phases_start, case_run.phases_end or len(run.trace.ops))
