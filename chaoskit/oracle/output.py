"""The oracle for a program that only reads, and has no checker: if it exits 0, it has printed what a clean run does."""

from collections.abc import Hashable

from chaoskit.core.errors import Violation
from chaoskit.core.history import History
from chaoskit.core.pattern import some_paths
from chaoskit.core.run import Observation
from chaoskit.core.tree import Tree
from chaoskit.oracle.observed import contrast
from chaoskit.oracle.protocol import ACCEPTED, Accepted, Oracle, Outcome


class UnchangedOracle(Oracle):
    """The files that were there at the start must still be as they were."""

    def __init__(self, files: Tree) -> None:
        self._files = files

    def judge(self, observation: Observation, history: History) -> Outcome:
        assert observation.files is not None
        if harmed := [path for path in self._files.differences(observation.files) if self._files.node_at(path)]:
            return Violation(
                "neither-old-nor-new", f"a clean run only reads, and this one changes {some_paths(harmed)}"
            )
        return ACCEPTED

    def relevant_part(self, history: History) -> Hashable:
        return None


class OutputOracle(Oracle):
    """`of_files` judges the files first."""

    def __init__(self, of_files: Oracle, output: bytes) -> None:
        self._of_files = of_files
        self._output = output

    def judge(self, observation: Observation, history: History) -> Outcome:
        outcome = self._of_files.judge(observation, history)
        if isinstance(outcome, Accepted) and history.exit_status == 0 and history.output != self._output:
            return Violation("wrong-output", contrast(history.output, [self._output], "printed"))
        return outcome

    def relevant_part(self, history: History) -> Hashable:
        return self._of_files.relevant_part(history), history.output if history.exit_status == 0 else None
