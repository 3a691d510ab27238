"""Gives each parser input that is nearly right. It may accept it or refuse it clearly, and must never crash.

Random bytes would fail a parser's first check and reach nothing behind it. So each strategy follows the shape of its
format with odd values in the fields, and `damaged` then breaks the shape itself.
"""

import json
import struct
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from chaoskit.core import evidence
from chaoskit.core.errors import Inconclusive, ToolError, UsageError
from chaoskit.core.op import Kind
from chaoskit.core.result import Evidence
from chaoskit.core.rule import Phase
from chaoskit.core.schedule import Schedule
from chaoskit.interpose.records import RecordReader
from chaoskit.oracle import ledger_file
from chaoskit.project import stored
from chaoskit.report import html, junit, markdown, terminal

# A busy machine is no reason to fail. A parser that is quick to try gets three times the profile's examples.
slow_parser = settings(suppress_health_check=[HealthCheck.too_slow])
quick_parser = settings(slow_parser, max_examples=3 * settings().max_examples)

LIMITS = [0, 1, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1, 2**64, 10**20]
numbers = st.integers(-1, 100) | st.sampled_from(LIMITS)
syntax = st.sampled_from([b"@", b"#", b":", b"%", b"*", b"\t", b" ", b"-", b"+", b"0", b"null", b"[]", b"\xff"])


@st.composite
def damaged(draw, originals):
    """Bytes from `originals`, in which up to three stretches are replaced."""
    data = draw(originals)
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(data)))
        end = start + draw(st.sampled_from([0, 1, 4, 99]))
        repetition = st.just(data[:start] * 3)
        digits = numbers.map(lambda number: b"%d" % number)
        data = data[:start] + draw(syntax | digits | st.binary(max_size=2) | repetition) + data[end:]
    return data


def joined(*parts):
    """Bytes that are made of one draw from each part. A part that is a list stands for any of its items."""
    strategies = [st.sampled_from(part) if isinstance(part, list) else part for part in parts]
    return st.tuples(*strategies).map(lambda drawn: "".join(map(str, drawn)).encode())


path_patterns = st.lists(
    st.sampled_from(["*", "**", "?", "/", "./", "d", "a.log", "%2E", "%2", ":after", " "]), min_size=1, max_size=4
).map("".join)


# Trial ids

PHASES = [Phase("publish", "write", "f")]
FAULTS = ["kill", "kill:after", "eio", "short-write", "power-loss", "errno=EDQUOT", "delay=1.5s", "delay=20ms"]
counts = st.one_of(
    st.just(""),
    st.builds("#{}".format, numbers),
    st.builds("#{}+".format, numbers),
    st.builds("#{}-{}".format, numbers, numbers),
    st.builds("#{}%".format, st.decimals(0, 101, places=4)),
)
rule_ids = st.one_of(
    joined(FAULTS, ["@write:", "@fsync:", "@rename:"], path_patterns, counts, ["", ":after"]),
    joined(FAULTS, ["@publish"], ["", ":after"]),
)
ids = st.lists(rule_ids, min_size=1, max_size=2).map(b" then ".join) | st.just(b"load:stress")


@quick_parser
@given(damaged(ids))
def test_an_id_is_refused_or_prints_as_text_that_parses_to_the_same_id(data):
    try:
        schedule = Schedule.parse(data.decode(errors="surrogateescape"), PHASES)
    except UsageError:
        return
    assert str(Schedule.parse(str(schedule), PHASES)) == str(schedule)


# The rules that Python sends to the C code

ACTIONS = ["fail", "fill-disk", "cut-write", "pause", "pause-process", "kill", "kill-after", "delay"]
kind_masks = st.sampled_from([1 << Kind.WRITE, 1 << Kind.RENAME, 2**32 - 1]) | numbers
# The C code has room for 16 steps and for a pattern of 4,095 bytes, so some rules have just that many or more.
step_patterns = path_patterns | st.integers(4094, 4097).map(lambda length: "?" * length)
steps = st.builds("\t{} {} {} {}".format, kind_masks, st.just(1) | numbers, numbers, st.just("**") | step_patterns)
step_lists = st.lists(steps, min_size=1, max_size=3) | st.builds(
    lambda step, count: [step] * count, steps, st.integers(15, 18)
)
chances = st.sampled_from([1_000_000, 5000]) | numbers
rule_lines = joined(ACTIONS, st.builds(" {} {} {}".format, numbers, chances, numbers), step_lists.map("".join))


@pytest.fixture(scope="module")
def rule_parser(tmp_path_factory):
    """The program in rules.c, which arms each line of its input. The sanitizers end it at the first error."""
    program = tmp_path_factory.mktemp("rules") / "rules"
    # A rule's arrays end their structs, and only GCC's bounds-strict checks an index into such an array.
    flags = ["-D_GNU_SOURCE", "-g", "-fsanitize=address,undefined,bounds-strict", "-fno-sanitize-recover=all"]
    subprocess.run(["gcc", *flags, Path(__file__).with_name("rules.c"), "-o", program], check=True)
    return program


@pytest.mark.needs("gcc")
@slow_parser
@given(st.lists(damaged(rule_lines), min_size=1, max_size=20))
def test_no_rule_makes_the_c_code_misuse_memory(rule_parser, lines):
    done = subprocess.run([rule_parser], input=b"\n".join(lines), capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr.decode(errors="replace")


# The supervisor's trace


@st.composite
def trace_records(draw):
    """A record's fixed part, followed by its path, its source path and its data."""
    kind = draw(st.integers(0, len(Kind)))
    flags, error, mode = draw(st.tuples(st.integers(0, 511), st.sampled_from([0, 28, -1]), st.integers(0, 0o777)))
    path, source, data = draw(st.tuples(*[st.binary(max_size=4)] * 3))
    inodes = draw(st.tuples(*[st.sampled_from([0, 5, 6])] * 4))
    offset, length = draw(st.tuples(*[st.integers(0, 2**64 - 1)] * 2))
    fields = (kind, flags, error, mode, len(path), len(source), *inodes, offset, length, len(data))
    return struct.pack("<HHiIHH7Q", *fields) + path + source + data


traces = st.lists(trace_records(), min_size=1, max_size=3).map(
    lambda records: b"chaoskit-ops 1\n\0" + b"".join(records)
)


@quick_parser
@given(damaged(traces))
def test_a_trace_is_refused_or_each_operation_has_all_its_data(data):
    with tempfile.TemporaryFile(buffering=0) as file, suppress(ToolError, Inconclusive):
        file.write(data)
        for op in RecordReader(file.fileno(), {5: 1}).catch_up():
            assert len(op.data) == op.data_bytes


# Reports

WRITTEN = Path(__file__).parent.parent / "released/written"
report_texts = st.sampled_from(["check.json", "run.json", "stress.json"]).map(
    lambda name: (WRITTEN / name).read_bytes()
)
json_values = st.one_of(st.none(), st.booleans(), numbers, st.floats(), st.text(), st.builds(list), st.builds(dict))
values_by_type = {int: numbers, float: st.floats(), str: st.text(), bool: st.booleans(), list: st.builds(list)}


def places_in(value):
    """Every value inside a JSON document, as its container and its key or index there."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


@st.composite
def reports_with_odd_values(draw):
    """A real report in which a few values are removed or replaced, mostly by values of the same type."""
    report = json.loads(draw(report_texts))
    for _ in range(draw(st.integers(1, 3))):
        places = list(places_in(report))
        container, key = places[draw(st.integers(0, len(places) - 1))]
        change = draw(st.sampled_from(["same type", "same type", "any type", "remove"]))
        if change == "remove":
            del container[key]
        elif change == "any type":
            container[key] = draw(json_values)
        else:
            container[key] = draw(values_by_type.get(type(container[key]), json_values))
    return json.dumps(report).encode()


def load_report(data):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        return stored.load(Path(file.name))


@quick_parser
@given(reports_with_odd_values() | damaged(report_texts))
def test_a_report_is_refused_or_can_be_drawn_as_text(data):
    with suppress(UsageError):
        report = load_report(data)
        for renderer in (terminal, junit, markdown):
            assert renderer.render(report).encode()


@slow_parser
@given(reports_with_odd_values())
def test_a_report_is_refused_or_can_be_drawn_as_a_page(data):
    with suppress(UsageError):
        assert html.render(load_report(data)).encode()


# The history of a stress

HISTORY_HEADER = ["chaoskit-history", 1]
event_names = st.sampled_from(["attempted", "synced", "timer-synced", "found"])
words = st.sampled_from(["a", "b", "c"])
events = st.tuples(event_names, words, words) | st.lists(event_names | json_values, max_size=4) | json_values
histories = st.lists(events, max_size=4).map(
    lambda lines: "".join(json.dumps(line) + "\n" for line in [HISTORY_HEADER, *lines]).encode()
)


@quick_parser
@given(damaged(histories))
def test_a_history_is_refused_or_can_be_judged(data):
    try:
        ledger, found = ledger_file.decode(data)
    except UsageError:
        return
    lost = ledger.compare(found)["lost"]
    assert lost == [key for key, value in ledger.acknowledged.items() if (key, value) not in found]


@quick_parser
@given(histories, st.data())
def test_damaged_evidence_is_refused_or_unpacks_to_what_was_packed(history, data):
    compressed = data.draw(damaged(st.just(evidence.pack(history).gzip)))
    with suppress(UsageError):
        assert evidence.unpack(Evidence(compressed)) == history
