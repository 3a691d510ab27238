"""The rules of docs/architecture.md, held against the source. Each is also shown a line that breaks it."""

import ast
import graphlib
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from chaoskit.core.fault import FAULTS
from chaoskit.core.result import Trial
from chaoskit.crash.models import model_names
from chaoskit.targets.catalogue import catalogue, descriptions

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Source:
    path: str
    text: str

    def nodes(self, *kinds):
        return [node for node in ast.walk(ast.parse(self.text)) if isinstance(node, kinds)]

    @property
    def is_engine(self):
        return self.path.startswith("chaoskit/") and not self.path.startswith("chaoskit/refstore/")


SOURCES = [
    Source(str(path.relative_to(ROOT)), path.read_text())
    for folder in ("chaoskit", "cases")
    for path in sorted((ROOT / folder).rglob("*.py"))
]


def last_name(node):
    return getattr(node, "attr", None) or getattr(node, "id", None)


def calls_of(source, name):
    return [call for call in source.nodes(ast.Call) if last_name(call.func) == name]


def strings_in(*nodes):
    constants = (inner for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Constant))
    return [constant.value for constant in constants if isinstance(constant.value, str)]


def comparisons(source):
    """Gives each place that tests a value, with the expressions that it tests."""
    for node in source.nodes(ast.Compare, ast.MatchValue, ast.Call):
        if isinstance(node, ast.Compare):
            yield node, [node.left, *node.comparators]
        elif isinstance(node, ast.MatchValue):
            yield node, [node.value]
        elif last_name(node.func) in ("startswith", "endswith"):
            yield node, node.args


def states_come_only_from_a_verified_run(source):
    """A live mount also builds a crash state, to put it on its disk. No verdict is given on that one."""
    builders = ("chaoskit/sweep/verify.py", "chaoskit/interpose/fuse/volatile.py")
    if source.path in builders or source.path.startswith("chaoskit/crash/"):
        return []
    crash_trees = [call for call in calls_of(source, "tree") if isinstance(call.func, ast.Attribute) and call.args]
    return calls_of(source, "VerifiedRun") + crash_trees


def only_the_verdict_stage_makes_a_trial(source):
    """A report's own verdict may be set elsewhere, but only to what `overall` says, or to inconclusive."""
    if source.path == "chaoskit/sweep/verdict.py":
        return []
    verdicts = [keyword.value for keyword in source.nodes(ast.keyword) if keyword.arg == "verdict"]
    unearned = [value for value in verdicts if "pass" in strings_in(value)]
    replaced = [
        keyword
        for call in calls_of(source, "replace")
        for keyword in call.keywords
        if keyword.arg == "verdict" and last_name(getattr(keyword.value, "func", None)) != "overall"
    ]
    return calls_of(source, "Trial") + unearned + replaced


def no_name_of_a_fault_is_compared(source):
    if not source.is_engine or source.path == "chaoskit/core/fault.py":
        return []

    def names_a_fault(text):
        return re.split("[:@]", text)[0] in FAULTS

    compared = [node for node, operands in comparisons(source) if any(map(names_a_fault, strings_in(*operands)))]
    # A list of names is a comparison in waiting.
    lists = [
        node
        for node in source.nodes(ast.Tuple, ast.List, ast.Set, ast.Dict)
        if any(isinstance(item, ast.Constant) and item.value in FAULTS for item in ast.iter_child_nodes(node))
    ]
    return compared + lists


def no_name_of_a_model_is_compared(source):
    others = set(model_names()) - {Path(source.path).stem}
    return [
        node
        for node, operands in comparisons(source)
        if (others.intersection(strings_in(*operands)) or "DEFAULT_MODEL" in map(last_name, operands))
        and "platform" not in map(last_name, operands)
    ]


def the_engine_knows_nothing_of_the_reference_store(source):
    cases = descriptions()
    incidents = [incident["pattern"] for incident in cases.INCIDENTS.values()]
    questions = [gate.question for gate in cases.LOAD_GATES.values()]
    words = [catalogue().DEFAULT_TARGET, *cases.KINDS, *cases.SCENARIOS, *incidents, *questions]
    return [word for word in words if source.is_engine and word in source.text]


def no_private_name_of_another_module_is_read(source):
    def is_private(name):
        # The methods of a named tuple, the fields of a ctypes structure and os._exit only look private.
        is_public = name.endswith("__") or name in ("_replace", "_asdict", "_fields_", "_exit")
        return name.startswith("_") and not is_public

    attributes = source.nodes(ast.Attribute)
    defined_here = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    defined_here |= {node.name for node in source.nodes(ast.FunctionDef, ast.ClassDef)}
    defined_here |= {last_name(node.target) for node in source.nodes(ast.AnnAssign)}
    foreign = [
        node
        for node in attributes
        if is_private(node.attr)
        and node.attr not in defined_here
        and ast.unparse(node.value) not in ("self", "cls", "super()")
    ]
    imported = [alias for node in source.nodes(ast.ImportFrom) for alias in node.names if is_private(alias.name)]
    return [node for node in foreign if (source.path, node.attr) not in PRIVATE_TO_A_LIBRARY] + imported


def no_prose_is_compared(source):
    """Prose is taken to be two words or more, or the message of an exception."""

    def is_prose(operand):
        is_message = isinstance(operand, ast.Call) and re.fullmatch(r"str\((error|reason)\)", ast.unparse(operand))
        return is_message or any(re.search(r"[a-z] [a-z]", text, re.IGNORECASE) for text in strings_in(operand))

    return [node for node, operands in comparisons(source) if source.is_engine and any(map(is_prose, operands))]


def no_boolean_is_a_number(source):
    def is_boolean(node):
        is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        is_test = isinstance(node, ast.Call) and last_name(node.func) in ("bool", "any", "all", "isinstance")
        is_flag = (last_name(node) or "").lstrip("_").startswith(("is_", "has_"))
        return isinstance(node, ast.Compare) or is_negation or is_test or is_flag

    arithmetic = (ast.Add, ast.Sub, ast.Mult)
    operands = [
        side for node in source.nodes(ast.BinOp) if isinstance(node.op, arithmetic) for side in (node.left, node.right)
    ]
    operands += [node.value for node in source.nodes(ast.AugAssign) if isinstance(node.op, arithmetic)]
    operands += [call.args[0].elt for call in calls_of(source, "sum") if isinstance(call.args[0], ast.GeneratorExp)]
    return list(filter(is_boolean, operands))


# fusepy has no hook for a request loop of our own, so its handle of libfuse is patched.
PRIVATE_TO_A_LIBRARY = {("chaoskit/interpose/fuse/binding.py", "_libfuse")}
RULES = {
    states_come_only_from_a_verified_run: ["VerifiedRun(run)", "crash.unsynced.tree(crash.lost)"],
    only_the_verdict_stage_makes_a_trial: ["Trial(id=id)", "replace(trial, verdict=best)", "Report(verdict='pass')"],
    no_name_of_a_fault_is_compared: ["fault.name == 'kill'", "id.startswith('power-loss@')", "HELD = ('pause', 'x')"],
    no_name_of_a_model_is_compared: ["model.name == 'posix'", "name != DEFAULT_MODEL"],
    the_engine_knows_nothing_of_the_reference_store: ["target = 'refstore'", "kind = 'wrong-generation'"],
    no_private_name_of_another_module_is_read: ["case._recordings", "from chaoskit.core.rule import _KINDS"],
    no_prose_is_compared: ["'it was interrupted.' in reasons", "'full' in str(error)"],
    no_boolean_is_a_number: ["'s' * (count > 1)", "[note] * bool(note)", "sum(a == b for a in c)", "n += is_new"],
}


@pytest.mark.parametrize("rule", RULES)
def test_the_source_keeps_the_rule(rule):
    def shown(breach):
        return breach if isinstance(breach, str) else f"{breach.lineno}: {ast.unparse(breach)}"

    assert [f"{source.path}:{shown(breach)}" for source in SOURCES for breach in rule(source)] == []


@pytest.mark.parametrize(("rule", "line"), [(rule, line) for rule, lines in RULES.items() for line in lines])
def test_the_rule_notices_a_breach(rule, line):
    assert rule(Source("chaoskit/sweep/new.py", line))


def test_a_trial_has_no_verdict_until_it_is_given_one_and_keeps_that():
    fields = {"id": "kill@write:f#1", "fault": "kill", "phase": None, "fired": True}
    with pytest.raises(TypeError, match="verdict"):
        Trial(**fields)
    with pytest.raises(AttributeError):
        Trial(**fields, verdict="violation").verdict = "pass"


def module_of(path):
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def import_graph(sources):
    """Imports inside functions count too. Those for the type checker alone are never run, and don't."""
    modules = {module_of(source.path) for source in sources}
    graph = {}
    for source in sources:
        tree = ast.parse(source.text)
        for node in ast.walk(tree):
            if isinstance(node, ast.If) and last_name(node.test) == "TYPE_CHECKING":
                node.body = []
        imported = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                package = source.path.split("/")[: -node.level] if node.level else []
                base = ".".join([*package, *filter(None, [node.module])])
                imported |= {f"{base}.{each.name}" if f"{base}.{each.name}" in modules else base for each in node.names}
            elif isinstance(node, ast.Import):
                imported |= {each.name for each in node.names}
        graph[module_of(source.path)] = imported & modules
    return graph


def test_no_modules_import_each_other_in_a_circle():
    order = list(graphlib.TopologicalSorter(import_graph(SOURCES)).static_order())
    assert order.index("chaoskit.sweep.verify") < order.index("chaoskit.sweep.search")


def test_a_circle_of_imports_is_noticed():
    circle = [Source("p/a.py", "from p import b"), Source("p/b.py", "def later():\n    from .a import name")]
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(import_graph(circle)).prepare()


def test_each_module_opens_by_saying_what_it_is_for():
    assert [source.path for source in SOURCES if not ast.get_docstring(ast.parse(source.text))] == []
