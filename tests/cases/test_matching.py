"""Each target is held to its own promises, and the general scripts don't know which target they have."""

import ast
from pathlib import Path

from chaoskit.cases import catalogue
from chaoskit.cases.matching import class_for
from chaoskit.cases.reference.target import Refstore
from chaoskit.cases.reference.under_test import ReferenceUnderTest
from chaoskit.cases.store_under_test import StoreUnderTest
from chaoskit.cases.targets.redis import Redis

CASES = Path(__file__).parents[2] / "cases"


def nodes_of(path):
    return ast.walk(ast.parse(path.read_text()))


def test_a_subclass_of_the_reference_target_keeps_its_promises():
    class Mine(Refstore):
        pass

    assert class_for(Mine) is ReferenceUnderTest
    assert catalogue.lacks(Mine, "scenario:protocol") is None
    assert catalogue.likely_catch(Mine, "trust-nlink") == "scenario:unlinked-wal"


def test_another_target_is_held_only_to_what_it_declares():
    assert class_for(Redis) is StoreUnderTest
    assert "protocol" in catalogue.lacks(Redis, "scenario:protocol")
    assert catalogue.likely_catch(Redis, "trust-nlink") == "power-loss@"


def test_no_case_asks_for_a_type():
    askers = {
        path.name
        for path in CASES.rglob("*.py")
        for node in nodes_of(path)
        if isinstance(node, ast.Name) and node.id in ("isinstance", "issubclass")
    }
    assert not askers


def test_only_the_catalogue_its_descriptions_and_the_matching_import_the_reference_store():
    found = set()
    for path in [*CASES.glob("*.py"), *CASES.glob("targets/*.py")]:
        imports = [ast.unparse(node) for node in nodes_of(path) if isinstance(node, ast.Import | ast.ImportFrom)]
        found |= {(path.name, line) for line in imports if "reference" in line or "refstore" in line}
    assert found == {
        ("catalogue.py", "from .reference import catalogue as reference"),
        ("catalogue.py", "from .reference.target import Refstore"),
        ("descriptions.py", "from .reference import catalogue as reference"),
        ("matching.py", "from .reference.target import Refstore"),
        ("matching.py", "from .reference.under_test import ReferenceUnderTest"),
    }
