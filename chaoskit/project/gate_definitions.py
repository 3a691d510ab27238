"""Defines the gates: the questions that a release must answer before it is signed off. gates.py answers them.

A sign-off holds a digest of these definitions. So a change to a name, question or threshold here, or to a load gate in
the catalogue, makes every earlier sign-off fail to verify.
"""

from collections.abc import Container
from typing import Any, NamedTuple

import msgspec

from chaoskit.project import stored
from chaoskit.project.baseline import Baseline
from chaoskit.project.config import Project
from chaoskit.targets.catalogue import descriptions


class Definition(NamedTuple):
    name: str
    question: str
    threshold: str = "all"
    remedy: str = ""  # This is no part of the digest.


_RUN_AGAIN = "Run `chaoskit suite nightly` again."
MEND_OR_RUN = "Mend what has failed, and run the whole nightly profile."
# These are asked once, of all the reports together.
INTACT = Definition("intact", "Is each report as chaoskit wrote it?", remedy=_RUN_AGAIN)
ONE_SOURCE = Definition(
    "one-source",
    "Are the reports of one clean commit or, for a bundled target, one build?",
    remedy=f"Commit all that the program needs, and have git ignore what is built. {_RUN_AGAIN}",
)
FRESH = Definition(
    "fresh",
    "Are they recent, and of the commit or build that is here now?",
    remedy="Sign off in a clean git checkout of what was tested, in the same directory, or test what is here.",
)
ALL_LABELS = Definition(
    "subjects", "Is each check and target of the nightly profile there?", remedy="Give all the reports of a suite."
)
SAME_FILES = Definition(
    "same-files",
    "Are the executables, scripts and modules that ran those that are here?",
    remedy="Run `chaoskit suite nightly` after the last build, and sign off where its files are.",
)
SAME_CONFIGURATION = Definition(
    "same-settings",
    "Was each run as chaoskit.toml asks now?",
    remedy="Run the suite again, and sign off beside its chaoskit.toml.",
)
NO_OTHER_FAILURE = Definition(
    "no-other-failure",
    "Has no other recorded suite failed on the same code?",
    remedy="Mend that failure. `chaoskit report` lists it.",
)
# These are asked of each run.
FULL_RUN = Definition(
    "full-run",
    "Was the run whole: no mutant, filter, budget cut or scaled-down profile?",
    remedy="Run the nightly profile, with no filter and with time to spare.",
)
SHARDS = Definition("shards", "Is every shard there?", remedy="Give the report of each shard.")
MIN_SHARE_OF_POINTS = 0.5
COVERAGE = Definition(
    "coverage",
    "Were enough of the fault points tried?",
    "half",
    "Give the program less work, so that each of its points can be tried.",
)
CELLS = Definition(
    "cells",
    "Did the fault fire and pass at each of its points?",
    remedy="Try this fault and mend what it finds, or take it out of [gates] in chaoskit.toml.",
)
OTHER_TRIALS = Definition(
    "other-trials",
    "Did every other trial pass, or fail under a waiver?",
    remedy="Mend what has failed, or record it with `suite --accept`.",
)
# These are asked only of the run of a target, and so are the catalogue's load gates.
SCENARIOS = Definition("scenarios", "Did each recovery scenario pass?", remedy=MEND_OR_RUN)
MUTANTS = Definition(
    "mutants", "Was each mutant of the target caught?", remedy="Give the target mutants, and cases that catch them."
)
MIN_ROUNDS = 20
MIN_EXPLORED_S = 240  # The nightly profile explores for 300 s. Starting the workers takes some of that.
EXPLORATION = Definition(
    "explore", f"Did every round of generated work pass, in {MIN_EXPLORED_S} s or more of them?", remedy=MEND_OR_RUN
)

_FIRST = (INTACT, ONE_SOURCE, FRESH, ALL_LABELS, FULL_RUN, SHARDS, CELLS, OTHER_TRIALS, SCENARIOS, MUTANTS)
_LATER = (EXPLORATION, SAME_FILES, SAME_CONFIGURATION, NO_OTHER_FAILURE, COVERAGE)

# chaoskit 0.1.0 had these keys in [gates] and in [[waivers]]. Do not add to them: see `_settings`.
_FIRST_GATES_KEYS = ("faults", "max-age-days")
_FIRST_WAIVER_KEYS = ("id", "reason", "expires", "of")


def cells_of(fault_name: str) -> Definition:
    """The question of CELLS is asked once for each fault that the project requires."""
    return CELLS._replace(name=f"{CELLS.name}:{fault_name}")


def digest(project: Project, accepted: Baseline | None, gate_names: Container[str]) -> str:
    """Gives a digest of all that a sign-off is judged by: the definitions, and the project's own settings.

    A gate that chaoskit 0.1.0 did not have counts only in a sign-off that has it, so earlier ones still verify.
    """
    asked = (*_FIRST, *(definition for definition in _LATER if definition.name in gate_names))
    questions = {definition.name: (definition.question, definition.threshold) for definition in asked}
    load_figures = {}
    for name, load_gate in descriptions().LOAD_GATES.items():
        questions[name] = (load_gate.question, load_gate.threshold)
        load_figures[name] = (load_gate.sample, load_gate.minimum_sample, list(load_gate.failures))
    gates = _settings(project.gates, _FIRST_GATES_KEYS)
    waivers = [_settings(waiver, _FIRST_WAIVER_KEYS) for waiver in project.waivers]
    known = [msgspec.to_builtins(accepted.findings)] if accepted and accepted.findings else []
    return stored.digest([questions, load_figures, gates, waivers, *known])


def _settings(table: msgspec.Struct, first_keys: Container[str]) -> dict[str, Any]:
    """Gives a table of chaoskit.toml as JSON, for the digest.

    A key that came after `first_keys` is left out while it has its default. So adding a key to chaoskit does not change
    the digest in an earlier sign-off, and setting that key in a project does.
    """
    settings = {}
    for field in msgspec.structs.fields(table):
        value = getattr(table, field.name)
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        if field.encode_name in first_keys or value != default:
            settings[field.encode_name] = msgspec.to_builtins(value)
    return settings
