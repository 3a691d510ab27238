"""Looks up an address in the line table of a DWARF unit, for `dwarf.py` and the call sites of the explain stage.

The table is stored as a program for a small machine (section 6.2 of DWARF 5), whose registers make one row after
another. pyelftools parses the header, but the program is run here. pyelftools would run all of it and keep objects for
each instruction, which takes seconds for a large unit such as SQLite's. This stops at the row that is looked for.
"""

import os
from collections.abc import Iterator
from itertools import islice

from elftools.dwarf.lineprogram import LineProgram

# The linker gives code that it has discarded the address 0 or 1, from where it may seem to overlap real code.
LOWEST_REAL_ADDRESS = 2

# These are the standard opcodes that matter here. Each of the others is skipped with its operands.
_EXTENDED = 0
_COPY = 1
_ADVANCE_PC = 2
_ADVANCE_LINE = 3
_SET_FILE = 4
_CONST_ADD_PC = 8
_FIXED_ADVANCE_PC = 9
# These are the extended opcodes that matter here.
_END_SEQUENCE = 1
_SET_ADDRESS = 2
_LAST_SPECIAL_OPCODE = 255

# A row is an address, a file number and a line. A sequence is a run of rows for contiguous code, and ends with None.
_Row = tuple[int, int, int]


def line_at(table: LineProgram, address: int) -> tuple[int, int]:
    """Gives the file number and the line of an address. A row holds until the address of the next in its sequence."""
    previous: _Row | None = None
    is_discarded = False
    for row in _rows(table):
        if row is not None:
            row_address = row[0]
            if previous is None:
                is_discarded = row_address < LOWEST_REAL_ADDRESS
            elif address < row_address and not is_discarded:
                previous_address, file_number, line = previous
                if previous_address <= address:
                    return file_number, line
        previous = row
    raise LookupError(f"the line table lacks address {address:#x}")


def source_path(table: LineProgram, file_number: int) -> str:
    """Gives the path of a file in the table.

    DWARF 5 numbers files and directories from 0. Earlier versions start at 1, and directory 0 is the current one.
    """
    files = table["file_entry"]
    directories = table["include_directory"]
    if table["version"] >= 5:
        file = files[file_number]
        directory = directories[file.dir_index]
    else:
        file = files[file_number - 1]
        directory = directories[file.dir_index - 1] if file.dir_index else b""
    path: bytes = os.path.join(directory, file.name)
    return os.path.normpath(path.decode(errors="replace"))


def _rows(table: LineProgram) -> Iterator[_Row | None]:
    """Runs the program, and yields each row that it makes."""
    table.stream.seek(table.program_start_offset)
    code = iter(table.stream.read(table.program_end_offset - table.program_start_offset))
    first_special_opcode = table["opcode_base"]
    instruction_bytes = table["minimum_instruction_length"]
    line_base = table["line_base"]
    line_range = table["line_range"]
    operand_counts = [0, *table["standard_opcode_lengths"]]
    address, file_number, line = 0, 1, 1
    for opcode in code:
        if opcode >= first_special_opcode:
            # A special opcode packs a step of the address and a step of the line into its one byte.
            address_step, line_step = divmod(opcode - first_special_opcode, line_range)
            address += address_step * instruction_bytes
            line += line_base + line_step
            yield address, file_number, line
        elif opcode == _COPY:
            yield address, file_number, line
        elif opcode == _ADVANCE_LINE:
            line += _read_leb128(code, is_signed=True)
        elif opcode == _ADVANCE_PC:
            address += _read_leb128(code) * instruction_bytes
        elif opcode == _CONST_ADD_PC:
            address += (_LAST_SPECIAL_OPCODE - first_special_opcode) // line_range * instruction_bytes
        elif opcode == _FIXED_ADVANCE_PC:
            address += int.from_bytes(islice(code, 2), "little")
        elif opcode == _SET_FILE:
            file_number = _read_leb128(code)
        elif opcode == _EXTENDED:
            extended_opcode, *operand = islice(code, _read_leb128(code))
            if extended_opcode == _SET_ADDRESS:
                address = int.from_bytes(operand, "little")
            elif extended_opcode == _END_SEQUENCE:
                yield address, file_number, line
                yield None
                address, file_number, line = 0, 1, 1
        else:
            for _ in range(operand_counts[opcode]):
                _read_leb128(code)


def _read_leb128(code: Iterator[int], *, is_signed: bool = False) -> int:
    """Reads a number that has seven bits in each byte, lowest first. The top bit of a byte says that more follow."""
    value = 0
    shift = 0
    for byte in code:
        value |= (byte & 0x7F) << shift
        shift += 7
        if not byte & 0x80:
            is_negative = is_signed and byte & 0x40
            return value - (1 << shift) if is_negative else value
    raise ValueError("the line table ends within a number")
