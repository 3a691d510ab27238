"""Defines the gates: the questions that a release must answer before it is signed off. gates.py answers them.

A sign-off holds a digest of these definitions. So a change to a name, question or threshold here, or to a load gate in
the catalogue, makes every earlier sign-off fail to verify.
"""

from collections.abc import Container
from typing import Any, NamedTuple

import msgspec

from chaoskit.project import stored
from chaoskit.project.config import Project
from chaoskit.targets.catalogue import descriptions


class Definition(NamedTuple):
    name: str
    question: str
    threshold: str = "all"


# These are asked once, of all the reports together.
INTACT = Definition("intact", "Is each report as chaoskit wrote it?")
ONE_SOURCE = Definition("one-source", "Are the reports of one clean commit or, for a bundled target, one build?")
FRESH = Definition("fresh", "Are they recent, and of the commit or build that is here now?")
ALL_LABELS = Definition("subjects", "Is each check and target of the nightly profile there?")
# These are asked of each run.
FULL_RUN = Definition("full-run", "Was the run whole: no mutant, filter, budget cut or scaled-down profile?")
SHARDS = Definition("shards", "Is every shard there?")
CELLS = Definition("cells", "Did the fault fire and pass at each of its points?")
OTHER_TRIALS = Definition("other-trials", "Did every other trial pass, or fail under a waiver?")
# These are asked only of the run of a target, and so are the catalogue's load gates.
SCENARIOS = Definition("scenarios", "Did each recovery scenario pass?")
MUTANTS = Definition("mutants", "Was each mutant of the target caught?")
MIN_ROUNDS = 20
MIN_EXPLORED_S = 240  # The nightly profile explores for 300 s. Starting the workers takes some of that.
EXPLORATION = Definition("explore", f"Did every round of generated work pass, in {MIN_EXPLORED_S} s or more of them?")

_ALL = (INTACT, ONE_SOURCE, FRESH, ALL_LABELS, FULL_RUN, SHARDS, CELLS, OTHER_TRIALS, SCENARIOS, MUTANTS)

# chaoskit 0.1.0 had these keys in [gates] and in [[waivers]]. Do not add to them: see `_settings`.
_FIRST_GATES_KEYS = ("faults", "max-age-days")
_FIRST_WAIVER_KEYS = ("id", "reason", "expires", "of")


def cells_of(fault_name: str) -> Definition:
    """The question of CELLS is asked once for each fault that the project requires."""
    return Definition(f"{CELLS.name}:{fault_name}", CELLS.question, CELLS.threshold)


def digest(project: Project, gate_names: Container[str] = ()) -> str:
    """Gives a digest of all that a sign-off is judged by: the definitions, and the project's gates and waivers.

    A gate that chaoskit 0.1.0 did not have counts only in a sign-off that has it, so earlier ones still verify.
    """
    asked = (*_ALL, *([EXPLORATION] if EXPLORATION.name in gate_names else []))
    questions = {definition.name: (definition.question, definition.threshold) for definition in asked}
    load_figures = {}
    for name, load_gate in descriptions().LOAD_GATES.items():
        questions[name] = (load_gate.question, load_gate.threshold)
        load_figures[name] = (load_gate.sample, load_gate.minimum_sample, list(load_gate.failures))
    gates = _settings(project.gates, _FIRST_GATES_KEYS)
    waivers = [_settings(waiver, _FIRST_WAIVER_KEYS) for waiver in project.waivers]
    return stored.digest([questions, load_figures, gates, waivers])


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
