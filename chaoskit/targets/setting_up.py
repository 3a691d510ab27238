"""Runs a target's `setup` once, behind the fence, and keeps what it has left as the template of every trial."""

from contextlib import ExitStack, closing
from pathlib import Path

from chaoskit.core.errors import Inconclusive
from chaoskit.core.excerpts import excerpt
from chaoskit.core.schedule import CLEAN
from chaoskit.interpose.forks import WarmParent
from chaoskit.system.ports import free_port
from chaoskit.targets.case import Case
from chaoskit.targets.case_run import CaseRun, scratch_for
from chaoskit.targets.loader import load_target
from chaoskit.targets.worker_config import WorkerConfig

_FUNCTION = "setup()"
_TIMEOUT_S = 120.0


class Templates:
    """A mutant may be a setting that `setup` makes, so each has a template of its own. Closing removes them all."""

    def __init__(self) -> None:
        self._made: dict[object, str] = {}
        self._resources = ExitStack()

    def directory_for(self, config: WorkerConfig) -> str | None:
        if not load_target(config.request).defines("setup"):
            return None
        key = config.request.mutant, config.confinement
        if key not in self._made:
            self._made[key] = str(self._set_up(config))
        return self._made[key]

    def _set_up(self, config: WorkerConfig) -> Path:
        """The hook is forked, so that it can run as a user who may not read this Python's files."""

        def call_hook(directory: Path) -> int:
            load_target(config.request)(directory, port, config.request.mutant).setup()
            return 0

        timeout_s = config.request.timeout_s or _TIMEOUT_S
        with free_port() as port, closing(WarmParent({_FUNCTION: call_hook})) as parent:
            scratch = self._resources.enter_context(scratch_for(config.request, parent=parent))
            with CaseRun(scratch, [CLEAN], config) as case_run:
                directory = case_run.new_directory()
                with Case(case_run).unwatched([_FUNCTION], directory) as program:
                    status, said = program.wait(timeout_s), program.stderr
                case_run.require_unstopped()
        if status is None:
            raise Inconclusive(f"the target's setup does not end in {timeout_s:g} s. Raise --timeout.")
        if status:
            raise Inconclusive(f"the target's setup fails:\n{excerpt(said.encode())}")
        return directory

    def close(self) -> None:
        self._resources.close()
