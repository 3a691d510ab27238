"""Turns the return addresses of a native stack into frames, for the call sites of the explain stage.

An address gets a source file and a line if its binary has DWARF for it (see `dwarf.py`), and otherwise the name from
the symbol table. The binaries are the user's, and may be damaged in ways that don't keep them from running. pyelftools
then raises errors of any type, so every Exception is caught around it: a finding must not be lost over its call site.
"""

import os
import re
import shutil
import struct
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_ST_INFO_TYPE
from elftools.elf.sections import SymbolTableSection

from chaoskit.interpose.dwarf import DebugInfo
from chaoskit.interpose.frames import Frame

_RETURN_ADDRESS = struct.Struct("<Q")
# These are the type and binding, the value and the size of an Elf64_Sym.
_SYMBOL = struct.Struct("<4xB3xQQ")
_SYMBOL_TYPE_MASK = 0xF
_EXECUTABLE_MAPPING = re.compile(r"^(\w+)-(\w+) ..x. (\w+) \S+ \d+ +(/.*)$", re.MULTILINE)
_MANGLED_PREFIXES = ("_Z", "_R")
# A call site is in the user's code, so frames of the language's runtime and standard library are left out.
_RUNTIME_BINARY = re.compile(r"(libc|libstdc\+\+|libpthread|ld-linux.*|libchaoskit)[.-].*")
_RUNTIME_FUNCTION = re.compile(r"_start|<?(std|core|alloc)::.*")
_RUNTIME_SOURCE = re.compile(r"/usr/include/.*|.*/include/c\+\+/.*|/rustc/.*|.*/rustlib/src/rust/.*")
# This calls the `main` of a Rust program. Beyond it there is only a second `main`, which the compiler has made.
_RUST_STARTUP = re.compile(r"std::rt::lang_start.*")


def is_go_program(path: Path) -> bool:
    with suppress(Exception), path.open("rb") as file:
        return ELFFile(file).get_section_by_name(".go.buildinfo") is not None
    return False


def users_frames(stack: bytes, memory_map: str) -> Iterator[Frame]:
    """Yields the frames of the user's own code, innermost first. `memory_map` is the text of /proc/PID/maps.

    An address is looked up only when its frames are asked for, so a caller that needs a few pays for a few.
    """
    for frame in _frames(stack, memory_map):
        function = _demangled(frame.function)
        if _RUST_STARTUP.fullmatch(function):
            return
        if not _RUNTIME_FUNCTION.fullmatch(function) and not _RUNTIME_SOURCE.fullmatch(frame.path):
            yield replace(frame, function=function)


@dataclass(frozen=True)
class _Mapping:
    addresses: range
    file_offset: int
    path: str


def _frames(stack: bytes, memory_map: str) -> Iterator[Frame]:
    mappings = [
        _Mapping(range(int(start, 16), int(end, 16)), int(file_offset, 16), path)
        for start, end, file_offset, path in _EXECUTABLE_MAPPING.findall(memory_map)
        if not _RUNTIME_BINARY.fullmatch(os.path.basename(path))
    ]
    if len(stack) % _RETURN_ADDRESS.size != 0:
        return
    with closing(_Binaries()) as binaries:
        for (return_address,) in _RETURN_ADDRESS.iter_unpack(stack):
            # A return address is just past its call, and so may belong to the next line or even the next function.
            call_address = return_address - 1
            mapping = next((mapping for mapping in mappings if call_address in mapping.addresses), None)
            if mapping is None:
                continue
            try:
                frames = binaries.frames_at(mapping.path, call_address - mapping.addresses.start + mapping.file_offset)
            except Exception:
                continue
            yield from frames


class _CodeLocation(NamedTuple):
    path: str
    inode: int
    changed_ns: int  # A binary that has been built again has another time of change, or another inode.
    file_offset: int


# The findings of one program share most of their frames, so each is looked up once in the life of this process.
_known_frames: dict[_CodeLocation, list[Frame]] = {}


class _Binaries:
    """The binaries of one stack. Each is opened only when an address in it is new, and stays open until `close`."""

    def __init__(self) -> None:
        self._files = ExitStack()
        self._by_path: dict[str, _Binary] = {}

    def frames_at(self, path: str, file_offset: int) -> list[Frame]:
        status = os.stat(path)
        location = _CodeLocation(path, status.st_ino, status.st_ctime_ns, file_offset)
        if location not in _known_frames:
            if path not in self._by_path:
                self._by_path[path] = _Binary(path, self._files.enter_context(Path(path).open("rb")))  # noqa: SIM115
            _known_frames[location] = self._by_path[path].frames_at(file_offset)
        return _known_frames[location]

    def close(self) -> None:
        self._files.close()


class _Binary:
    """A program or a shared library, in 64-bit little-endian ELF."""

    def __init__(self, path: str, file: BinaryIO) -> None:
        self._path = path
        self._elf = ELFFile(file)
        self._sections = list(self._elf.iter_sections())

    def frames_at(self, file_offset: int) -> list[Frame]:
        """Lists the functions that the code at this offset is in, innermost first. Inlining makes them several."""
        address = self._linked_address(file_offset)
        if address is None:
            return []
        frames: list[Frame] = []
        with suppress(Exception):  # Damaged DWARF still leaves the symbol table.
            if self._debug_info:
                frames = self._debug_info.frames_at(address, skipped_sources=_RUNTIME_SOURCE)
        if frames:
            return frames
        symbol = self._symbol_at(address)
        return [Frame(symbol, self._path)] if symbol else []

    @cached_property
    def _debug_info(self) -> DebugInfo | None:
        if self._elf.get_section_by_name(".debug_info") is None:
            return None
        with suppress(Exception):  # The failure is cached too, since it would only recur for each address.
            return DebugInfo(self._elf.get_dwarf_info(relocate_dwarf_sections=False))
        return None

    def _linked_address(self, file_offset: int) -> int | None:
        """Gives the address that symbols and DWARF use for this code, wherever the binary has been loaded."""
        for section in self._sections:
            offset_in_section: int = file_offset - section["sh_offset"]
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR and 0 <= offset_in_section < section["sh_size"]:
                return int(section["sh_addr"]) + offset_in_section
        return None

    def _symbol_at(self, address: int) -> str | None:
        """Scans the raw tables, because pyelftools takes seconds to make objects of a large program's symbols."""
        for table in self._sections:
            if not isinstance(table, SymbolTableSection):
                continue
            for index, (info, start, size) in enumerate(_SYMBOL.iter_unpack(table.data())):
                if start <= address < start + size and info & _SYMBOL_TYPE_MASK == ENUM_ST_INFO_TYPE["STT_FUNC"]:
                    return table.get_symbol(index).name
        return None


@cache
def _demangled(name: str) -> str:
    """Spells a C++ or Rust name as in the source, without its parameters or hash, if binutils is installed."""
    if not name.startswith(_MANGLED_PREFIXES) or not shutil.which("c++filt"):
        return name
    command = ["c++filt", "--no-params", "--no-verbose", name]
    return subprocess.run(command, capture_output=True, text=True, errors="replace").stdout.strip() or name
