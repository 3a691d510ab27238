"""Python and the C code each define the numbers and words that pass between them. These tests keep the two equal.

The values come from the C compiler. The names come from the C source, so a member that Python lacks is noticed too.
"""

import re

import pytest

from chaoskit.core.block import BLOCK_BYTES
from chaoskit.core.fault import Action
from chaoskit.core.op import Flag, Kind
from chaoskit.interpose.control import MAX_RULES, MAX_STEPS
from chaoskit.interpose.launch import Detail, Method, Watch


def members_of(enum_name, header):
    code = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    body = re.search(rf"enum {enum_name} {{(.*?)}}", code, re.DOTALL)[1]
    return re.findall(r"\b[A-Z][A-Z_0-9]*\b", body)


def program(included_files, statements):
    includes = "".join(f'#include "{name}"\n' for name in included_files)
    return f"{includes}#include <stdio.h>\nint main(void) {{ {' '.join(statements)} }}"


@pytest.fixture
def values_in_c(printed_by):
    def evaluate(header_name, constants):
        statements = [f'printf("%d\\n", {constant});' for constant in constants]
        return dict(zip(constants, map(int, printed_by(program([header_name], statements))), strict=True))

    return evaluate


@pytest.mark.parametrize(
    ("python_class", "header_name", "enum_name", "prefix"),
    [
        (Kind, "common/op.h", "op_kind", "OP_"),
        (Flag, "common/op.h", "op_flag", "FLAG_"),
        (Method, "supervisor/process_tree.h", "method", "METHOD_"),
        (Watch, "supervisor/watch.h", "watch", "WATCH_"),
        (Detail, "common/shared.h", "detail", "DETAIL_"),
    ],
)
def test_an_enum_has_the_same_members_and_numbers(faults, values_in_c, python_class, header_name, enum_name, prefix):
    in_python = {prefix + name: getattr(python_class, name) for name in dir(python_class) if name.isupper()}
    assert values_in_c(header_name, members_of(enum_name, faults / header_name)) == in_python


def test_each_action_has_the_same_name_and_word(faults, printed_by):
    names = members_of("action", faults / "common/rules.h")
    statements = [f"puts(ACTION_WORDS[{name}]);" for name in names]
    words = printed_by(program(["common/pattern.c", "common/rules.c"], statements))
    assert dict(zip(names, words, strict=True)) == {f"ACTION_{action.name}": action.value for action in Action}


def test_the_limits_are_the_same(values_in_c):
    in_python = {"BLOCK_BYTES": BLOCK_BYTES, "MAX_RULES": MAX_RULES, "MAX_STEPS": MAX_STEPS, "OP_KIND_COUNT": len(Kind)}
    assert values_in_c("common/rules.h", list(in_python)) == in_python
