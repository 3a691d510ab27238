"""The layout of faults/: a folder for each binary, and no circle of includes or of calls between its files.

Calls are read from the symbols of compiled files, so those that a macro or an inline function makes count too.
"""

import re
import subprocess
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

pytestmark = pytest.mark.needs("cc", "nm")

BINARIES = ["supervisor", "preload", "guard", "stack"]


def includes_in(root):
    """Maps each C file under `root` to the files of the project that it includes."""
    return {
        file: {(file.parent / name).resolve() for name in re.findall(r'^\s*#\s*include "(.+)"', file.read_text(), re.M)}
        for file in root.resolve().rglob("*.[ch]")
    }


def symbols_of(source, build_directory):
    """Gives the global names that a file defines, and those that it uses without defining them."""
    object_file = build_directory / f"{source.parent.name}-{source.stem}.o"
    if not object_file.exists():
        subprocess.run(["cc", "-c", "-D_GNU_SOURCE", source, "-o", object_file], check=True)
    listing = subprocess.check_output(["nm", "--extern-only", "--portability", object_file], text=True)
    symbol_types = dict(line.split()[:2] for line in listing.splitlines())
    used = {name for name, symbol_type in symbol_types.items() if symbol_type == "U"}
    return symbol_types.keys() - used, used


def calls_among(sources, build_directory):
    """Maps each file of one binary to those whose functions or variables it uses."""
    symbols = {source: symbols_of(source, build_directory) for source in sources}
    home_of = {name: source for source, (defined, _) in symbols.items() for name in defined}
    return {source: {home_of[name] for name in used if name in home_of} for source, (_, used) in symbols.items()}


def circle_in(graph):
    """Gives the names of the files in some circle, or an empty set."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return {file.name for file in error.args[1]}
    return set()


@pytest.fixture(scope="module")
def sources_by_binary(faults):
    """The files that CMakeLists.txt links into each binary, in its order."""
    targets = re.findall(
        r"add_(?:executable|library)\(chaoskit-(\w+)([^)]*)\)", (faults / "CMakeLists.txt").read_text()
    )
    return {name: [faults / word for word in words.split() if word.endswith(".c")] for name, words in targets}


@pytest.fixture(scope="module")
def build_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("objects")


def test_a_file_is_in_the_folder_of_its_binary_or_in_common_if_several_link_it(faults, sources_by_binary):
    assert sorted(sources_by_binary) == sorted(BINARIES)
    link_counts = Counter(source for sources in sources_by_binary.values() for source in sources)
    assert set(link_counts) == set(faults.rglob("*.c"))
    for binary, sources in sources_by_binary.items():
        for source in sources:
            assert source.parent.name == ("common" if link_counts[source] > 1 else binary), source


def test_a_file_includes_only_from_its_own_folder_and_from_common(faults):
    for file, included in includes_in(faults).items():
        assert {header.parent.name for header in included} <= {file.parent.name, "common"}, file


def test_no_includes_go_in_a_circle(faults):
    assert not circle_in(includes_in(faults))


@pytest.mark.parametrize("binary", BINARIES)
def test_a_file_calls_only_those_that_are_listed_after_it(binary, sources_by_binary, build_directory):
    sources = sources_by_binary[binary]
    calls = calls_among(sources, build_directory)
    assert not circle_in(calls)
    for position, source in enumerate(sources):
        assert not calls[source].intersection(sources[:position]), f"{source} calls a file that is listed before it"


def test_every_file_opens_with_a_comment(faults):
    assert [file for file in faults.rglob("*.[ch]") if not file.read_text().startswith("/* ")] == []


def write_files(directory: Path, texts):
    for name, text in texts.items():
        (directory / name).write_text(text)
    return [directory / name for name in texts]


def test_a_circle_of_includes_would_be_found(tmp_path):
    write_files(tmp_path, {"a.h": '#include "b.h"', "b.h": '#include "a.h"', "c.c": '#include "a.h"'})
    assert circle_in(includes_in(tmp_path)) == {"a.h", "b.h"}


def test_a_circle_of_calls_would_be_found(tmp_path):
    callees = {"a": "b", "b": "c", "c": "a", "d": "a"}
    texts = {
        f"{name}.c": f"void {callee}(void); void {name}(void) {{ {callee}(); }}" for name, callee in callees.items()
    }
    assert circle_in(calls_among(write_files(tmp_path, texts), tmp_path)) == {"a.c", "b.c", "c.c"}
