"""The record stage of `chaoskit trace`, which lists a program's operations and builds no state from them.

So it leaves out the data that is written. A long program is run again only to see which of its names are temporary, and
its trace is not replayed.
"""

from chaoskit.core.naming import Naming
from chaoskit.core.op import Op
from chaoskit.core.trace import Trace
from chaoskit.interpose.launch import Detail
from chaoskit.sweep.record import record, require_activity, require_clean
from chaoskit.system.command import CommandSystem

_MAX_SHORT_OPS = 5000


def list_operations(system: CommandSystem) -> tuple[list[Op], Naming]:
    first = _trace_of(system, Detail.NO_DATA)
    if len(first.ops) <= _MAX_SHORT_OPS:
        runs = [first.ops, record(system).trace.ops]
    else:
        require_activity(first)
        runs = [first.ops, _names_of_another_run(system, first)]
    naming = Naming(runs)
    if naming.found_temporary_names:
        # Two random names may have some characters in common by chance.
        naming = Naming([*runs, _names_of_another_run(system, first)])
    return first.ops, naming


def _trace_of(system: CommandSystem, detail: Detail) -> Trace:
    with system.timeouts.learning():
        run = system.run_for_listing(detail)
    require_clean(system, run)
    return run.trace


def _names_of_another_run(system: CommandSystem, first: Trace) -> list[Op]:
    """A file that was there from the start may only be written, which this run does not show. Its name is stable."""
    on_initial_files = {op.path: op for op in first.ops if op.node in first.initial.bodies and not op.source}
    initial_paths = dict(first.initial.walk())
    return [
        *(op for path, op in on_initial_files.items() if path in initial_paths),
        *_trace_of(system, Detail.NAMES).ops,
    ]
