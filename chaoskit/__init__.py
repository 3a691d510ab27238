"""Storage fault injection and crash testing for unmodified programs.

The names below are the public interface. They are imported on first use, so that a process which needs
none of them, like the reference store's daemon, starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chaoskit.api.checks import Check
    from chaoskit.api.fake_disk import FakeDisk
    from chaoskit.api.injection import inject
    from chaoskit.core.errors import Inconclusive, NotApplicable, Violation
    from chaoskit.core.rule import Phase
    from chaoskit.oracle.ledger import Ledger
    from chaoskit.targets.case import Case
    from chaoskit.targets.program import Armed, Program
    from chaoskit.targets.target import Target

__all__ = [
    "Armed",
    "Case",
    "Check",
    "FakeDisk",
    "Inconclusive",
    "Ledger",
    "NotApplicable",
    "Phase",
    "Program",
    "Target",
    "Violation",
    "inject",
]
_MODULE_OF = {
    "Armed": "targets.program",
    "Case": "targets.case",
    "Check": "api.checks",
    "FakeDisk": "api.fake_disk",
    "inject": "api.injection",
    "Inconclusive": "core.errors",
    "Ledger": "oracle.ledger",
    "NotApplicable": "core.errors",
    "Target": "targets.target",
    "Phase": "core.rule",
    "Program": "targets.program",
    "Violation": "core.errors",
}

# This is hidden from type checkers, which would otherwise accept any misspelt name as an attribute.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'chaoskit' has no attribute {name!r}")
        return getattr(import_module(f"chaoskit.{_MODULE_OF[name]}"), name)
