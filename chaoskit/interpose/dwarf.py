"""Finds the source lines of an address in DWARF 4 or 5, for the native call sites of the explain stage.

DWARF has a unit for each compiled file. A unit has a tree of entries (DIEs) for its functions and types, and a table
that maps addresses to lines (see `line_table.py`). pyelftools parses slowly, so only the unit that holds the address
is entered.
"""

import re
from collections import deque
from collections.abc import Iterator

from elftools.dwarf.compileunit import CompileUnit
from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DWARFInfo
from elftools.dwarf.ranges import BaseAddressEntry

from chaoskit.interpose.frames import Frame
from chaoskit.interpose.line_table import LOWEST_REAL_ADDRESS, line_at, source_path

_NAMED_SCOPES = ("DW_TAG_namespace", "DW_TAG_class_type", "DW_TAG_structure_type", "DW_TAG_union_type")
# A real chain of references has three at most. The limit stops one that damage has made into a circle.
_MAX_REFERENCES = 8


class DebugInfo:
    """The DWARF of one binary."""

    def __init__(self, dwarf: DWARFInfo) -> None:
        self._dwarf = dwarf
        address_index = dwarf.get_aranges()
        self._address_index = address_index.entries if address_index else []

    def frames_at(self, address: int, skipped_sources: re.Pattern[str]) -> list[Frame]:
        """Lists the function at an address and those that it is inlined into, innermost first, with mangled names.

        The list is empty if DWARF does not describe the address, or if the path of its unit is one to be skipped.
        """
        unit = self._unit_at(address)
        if unit is None or skipped_sources.fullmatch(unit.get_top_DIE().get_full_path()):
            return []
        function = _function_at(unit, address)
        line_table = self._dwarf.line_program_for_CU(unit)
        if function is None or line_table is None:
            return []
        frames = []
        file_number, line = line_at(line_table, address)
        for entry in reversed([function, *_inlined_calls_at(function, address)]):
            # Line 0 marks code that the compiler can't attribute to any one line.
            frames.append(Frame(_function_name(entry), source_path(line_table, file_number), line or None))
            if entry is not function:
                # The entry of an inlined call says where in its caller the call stands.
                file_number = entry.attributes["DW_AT_call_file"].value
                line = entry.attributes["DW_AT_call_line"].value
        return frames

    def _unit_at(self, address: int) -> CompileUnit | None:
        for indexed in self._address_index:
            if _is_within(address, indexed.begin_addr, indexed.begin_addr + indexed.length):
                return self._dwarf.get_CU_at(indexed.info_offset)
        # clang leaves its units out of .debug_aranges. For those, the top entry says which addresses they cover.
        indexed_units = {indexed.info_offset for indexed in self._address_index}
        for unit in self._dwarf.iter_CUs():
            if unit.cu_offset not in indexed_units and _covers(unit.get_top_DIE(), address):
                return unit
        return None


def _is_within(address: int, start: int, end: int) -> bool:
    return LOWEST_REAL_ADDRESS <= start <= address < end


def _covers(entry: DIE, address: int) -> bool:
    return any(_is_within(address, start, end) for start, end in _code_ranges(entry))


def _code_ranges(entry: DIE) -> Iterator[tuple[int, int]]:
    """Yields the start and the end of each piece of an entry's code. An optimizer often makes several pieces."""
    attributes = entry.attributes
    if "DW_AT_ranges" in attributes:
        yield from _listed_ranges(entry)
    elif "DW_AT_low_pc" in attributes and "DW_AT_high_pc" in attributes:
        start = attributes["DW_AT_low_pc"].value
        high = attributes["DW_AT_high_pc"]
        # The form of the attribute says whether it is an address or a length.
        end = high.value if high.form.startswith("DW_FORM_addr") else start + high.value
        yield start, end


def _listed_ranges(entry: DIE) -> Iterator[tuple[int, int]]:
    range_lists = entry.dwarfinfo.range_lists()
    unit = entry.cu
    if range_lists is None or not isinstance(unit, CompileUnit):
        return
    unit_start = unit.get_top_DIE().attributes.get("DW_AT_low_pc")
    base = unit_start.value if unit_start else 0
    for item in range_lists.get_range_list_at_offset(entry.attributes["DW_AT_ranges"].value, unit):
        if isinstance(item, BaseAddressEntry):
            base = item.base_address
        elif item.is_absolute:
            yield item.begin_offset, item.end_offset
        else:
            yield base + item.begin_offset, base + item.end_offset


def _children(entry: DIE) -> Iterator[DIE]:
    """Yields an entry's children. It stops at a damaged link that points backwards, where pyelftools would loop."""
    previous_offset = entry.offset
    for child in entry.iter_children():
        if child.offset <= previous_offset:
            return
        previous_offset = child.offset
        yield child


def _function_at(unit: CompileUnit, address: int) -> DIE | None:
    """Searches breadth first: most functions are at the top, but some are in a namespace or in another function."""
    parents = deque([unit.get_top_DIE()])
    while parents:
        for entry in _children(parents.popleft()):
            if entry.tag == "DW_TAG_subprogram" and _covers(entry, address):
                return entry
            if entry.has_children:
                parents.append(entry)
    return None


def _inlined_calls_at(scope: DIE, address: int) -> Iterator[DIE]:
    """Yields the inlined calls within a function or a block that hold the address, outermost first."""
    for entry in _children(scope):
        if entry.tag == "DW_TAG_lexical_block":
            yield from _inlined_calls_at(entry, address)
        elif entry.tag == "DW_TAG_inlined_subroutine" and _covers(entry, address):
            yield entry
            yield from _inlined_calls_at(entry, address)
            return


def _function_name(entry: DIE) -> str:
    """Follows the references from a function's code to its declaration, and prefers a mangled name on the way."""
    for _ in range(_MAX_REFERENCES):
        if "DW_AT_linkage_name" in entry.attributes:
            return _text(entry.attributes["DW_AT_linkage_name"].value)
        if "DW_AT_abstract_origin" in entry.attributes:
            entry = entry.get_DIE_from_attribute("DW_AT_abstract_origin")
        elif "DW_AT_specification" in entry.attributes:
            entry = entry.get_DIE_from_attribute("DW_AT_specification")
        else:
            break
    return _qualified_name(entry)


def _qualified_name(declaration: DIE) -> str:
    """Puts the enclosing namespaces and classes before a name, since gcc mangles none that is local to its file."""
    names = [_text(declaration.attributes["DW_AT_name"].value)]
    scope = declaration.get_parent()
    while scope is not None and scope.tag in _NAMED_SCOPES:
        if "DW_AT_name" in scope.attributes:
            names.insert(0, _text(scope.attributes["DW_AT_name"].value))
        scope = scope.get_parent()
    return "::".join(names)


def _text(name: bytes) -> str:
    return name.decode(errors="replace")
