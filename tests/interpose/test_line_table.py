"""chaoskit runs a DWARF line program itself, for speed. It must find the lines that pyelftools finds."""

import itertools

import pytest
from elftools.elf.elffile import ELFFile

from chaoskit.interpose.line_table import line_at, source_path

# The jumps between lines and between addresses are of all sizes, so that the compiler needs each kind of instruction.
SOURCE = """
    #include <stdio.h>
    #include <stdlib.h>
    #line 70000 "far/away.c"
    static inline int twice(int n) { return puts("") + 2 * n; }
    #line 5 "near.c"
    int padded(int n) {
        __asm__(".skip 20");
        n += twice(n);
        __asm__(".skip 70000");
        return n;
    }
    int main(int count, char **words) {
        for (int i = 0; i < count; i++)
            printf("%d", twice(atoi(words[i])));
    }
"""


@pytest.fixture
def line_table(compile_c):
    def read(*flags):
        with open(compile_c(SOURCE, *flags), "rb") as file:
            dwarf = ELFFile(file).get_dwarf_info()
        (unit,) = dwarf.iter_CUs()
        return dwarf.line_program_for_CU(unit)

    return read


@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
@pytest.mark.parametrize("flags", ["-O0", "-O2 -ffunction-sections"])
def test_the_first_and_the_last_address_of_each_row_have_its_line(line_table, version, flags):
    table = line_table(version, *flags.split())
    rows = [entry.state for entry in table.get_entries() if entry.state]
    expected = {}
    for row, next_row in itertools.pairwise(rows):
        if not row.end_sequence and row.address < next_row.address:
            expected[row.address] = (row.file, row.line)
            expected[next_row.address - 1] = (row.file, row.line)
    assert {address: line_at(table, address) for address in expected} == expected
    assert {"far/away.c", "near.c"} <= {shortened(source_path(table, file)) for file, _ in expected.values()}


def shortened(path):
    """DWARF 5 puts the compiler's working directory before a file that has no directory, and DWARF 4 does not."""
    return "near.c" if path.endswith("/near.c") else path


def test_an_address_outside_the_unit_has_no_line(line_table):
    table = line_table("-g")
    for address in (2, 1 << 40):
        with pytest.raises(LookupError):
            line_at(table, address)
