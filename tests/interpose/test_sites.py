"""The `where:` of a finding in native code, as `chaoskit check` reports it."""

import struct
import subprocess
import sys
import traceback

import pytest
from elftools.elf.elffile import ELFFile

from chaoskit.interpose import managed_stacks
from chaoskit.interpose.native_stacks import users_frames
from chaoskit.interpose.sites import own_site

# Each program replaces a file without syncing it. No call is the last of its function, which -O2 would make a jump.
COMMIT_C = """\
#include <stdio.h>
static inline int publish(void) {
    return rename("t", "f") ? 3 : 0;
}
__attribute__((noinline)) int commit(void) {
    FILE *file = fopen("t", "w");
    fputs("new", file);
    fclose(file);
    return publish() ? 4 : 0;
}
"""
MAIN_C = """\
int commit(void);
int main(void) {
    return commit() ? 5 : 0;
}
"""
SAVE_CPP = """\
#include <stdio.h>
namespace store {
struct Log {
    int publish(const char *name) { return rename(name, "f") ? 3 : 0; }
};
static int commit() {
    FILE *file = fopen("t", "w");
    fputs("new", file);
    fclose(file);
    return Log().publish("t") ? 4 : 0;
}
}
int main() { return store::commit() ? 5 : 0; }
"""
SAVE_RS = """\
fn commit() {
    std::fs::write("t", "new").unwrap();
    std::fs::rename("t", "f").unwrap();
}
fn main() {
    commit();
}
"""
WITH_LINES = "commit.c:3 in publish, from commit.c:9 in commit, from main.c:3 in main"
WITH_SYMBOLS = "publish in program, from commit in program, from main in program"


@pytest.fixture
def build(user):
    sources = {"commit.c": COMMIT_C, "main.c": MAIN_C, "save.cpp": SAVE_CPP, "save.rs": SAVE_RS}
    for name, text in sources.items():
        user.write(name, text)

    def run(command):
        subprocess.run(command, shell=True, cwd=user.home, check=True)

    return run


def site(user):
    done = user("check", "--setup", "echo old > f", "--faults=power-loss", "--", "./program")
    assert done.status == 1, done.err
    places = [line.removeprefix("  where:  ") for line in done.out.splitlines() if line.startswith("  where:")]
    return places[0] if places else None


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize(
    "flags", ["-gdwarf-5 -fPIE -pie", "-gdwarf-4 -fno-pie -no-pie", "-gdwarf-5 -O2 -flto", "-gdwarf-4 -O2"]
)
def test_dwarf_gives_files_and_lines_also_of_inlined_functions(user, build, flags):
    build(f"cc {flags} main.c commit.c -o program")
    assert site(user) == WITH_LINES


def test_a_unit_is_found_without_the_index_of_addresses(user, build):
    build("cc -g -O2 main.c commit.c -o program && objcopy --remove-section .debug_aranges program")
    assert site(user) == WITH_LINES


def test_a_shared_library_has_lines_though_its_caller_has_only_symbols(user, build):
    build('cc -g -O2 -shared -fPIC commit.c -o libcommit.so && cc main.c -L. -lcommit -Wl,-rpath,"$PWD" -o program')
    assert site(user) == "commit.c:3 in publish, from commit.c:9 in commit, from main in program"


def test_code_that_the_linker_discarded_is_not_mistaken_for_the_site(user, build):
    user.write("unused.c", 'void unused(void) { __asm__(".skip 100000"); }')
    build("cc -g -ffunction-sections -Wl,--gc-sections unused.c main.c commit.c -o program")
    assert site(user) == WITH_LINES


@pytest.mark.needs("c++", "c++filt")
@pytest.mark.parametrize("flags", ["-g", "-g -O2"])
def test_cpp_names_are_spelled_as_in_the_source(user, build, flags):
    build(f"c++ {flags} save.cpp -o program")
    expected = "save.cpp:4 in store::Log::publish, from save.cpp:10 in store::commit, from save.cpp:13 in main"
    assert site(user) == expected


@pytest.mark.needs("rustc", "c++filt")
@pytest.mark.parametrize("flags", ["-g", "-g -O"])
def test_rust_frames_leave_out_the_standard_library(user, build, flags):
    build(f"rustc {flags} save.rs -o program")
    assert site(user) == "save.rs:3 in save::commit, from save.rs:6 in save::main"


def test_without_dwarf_the_symbols_name_the_functions(user, build):
    build("cc main.c commit.c -o program")
    assert site(user) == WITH_SYMBOLS


def test_a_stripped_program_has_no_site(user, build):
    build("cc -s main.c commit.c -o program")
    assert site(user) is None


def test_damaged_dwarf_leaves_the_symbols(user, build):
    build("cc -g main.c commit.c -o program")
    with open(user.home / "program", "rb") as file:
        section = ELFFile(file).get_section_by_name(".debug_info")
    overwrite(user.home / "program", section["sh_offset"], b"\xfe" * section["sh_size"])
    assert site(user) == WITH_SYMBOLS


def test_a_program_with_a_damaged_section_table_has_no_site(user, build):
    build("cc -g main.c commit.c -o program")
    section_table_field = 40
    overwrite(user.home / "program", section_table_field, struct.pack("<Q", 1 << 40))
    assert site(user) is None


def test_a_program_that_is_built_again_gets_its_new_lines(compile_c):
    def lines_of_main(source):
        program = compile_c(source, "-g", "-fPIE", "-pie")
        with open(program, "rb") as file:
            (main,) = ELFFile(file).get_section_by_name(".symtab").get_symbol_by_name("main")
        stack = struct.pack("<Q", main["st_value"] + 1)
        return [frame.line for frame in users_frames(stack, f"0-100000 r-xp 0 00:00 1 {program}")]

    assert lines_of_main("int main(void) {}") == [1]
    assert lines_of_main("\n\nint main(void) {}") == [3]


@pytest.mark.parametrize("own_file", ["api/functions.py", "system/in_memory.py", "interpose/forks.py"])
def test_a_python_stack_ends_where_chaoskit_called_the_function(own_file):
    places = [("/app/save.py", 7, "save"), (f"/lib/chaoskit/{own_file}", 1, "call"), ("/app/test_it.py", 2, "test")]
    assert own_site(traceback.FrameSummary(*place) for place in places) == "save.py:7 in save"


def test_a_site_in_python_is_found_without_importing_pyelftools(user):
    script = user.write(
        "careless.py",
        """
        import sys
        import chaoskit
        try:
            chaoskit.Check(lambda directory: (directory / "f").write_text("x"), faults=["kill"]).run()
        except chaoskit.Violation as violation:
            print("where:  careless.py:5" in str(violation), "elftools" in sys.modules)
        """,
    )
    assert subprocess.check_output([sys.executable, script], cwd=user.home, env=user.env, text=True) == "True False\n"


@pytest.mark.needs("node")
@pytest.mark.parametrize("call", ["fs.writeFileSync", "await fs.promises.writeFile"])
def test_a_node_program_is_placed_by_its_javascript_line(user, call):
    user.write("save.js", f"const fs = require('fs');\nasync function save() {{\n  {call}('f', 'new');\n}}\nsave();\n")
    done = user("check", "--faults=kill", "--setup", "echo old > f", "--", "node", "save.js")
    assert "where:  save.js:3 in save" in done.out


def test_a_java_frame_is_that_of_the_paused_thread_and_of_the_users_code():
    def thread(native_id, owner):
        frames = "\tat sun.nio.ch.IOUtil.write(java.base@17/IOUtil.java:132)\n" + f"\tat {owner}.save(Store.java:7)\n"
        return f'"t" #1 tid=0x7f nid={native_id} runnable  [0x7f]\n   java.lang.Thread.State: RUNNABLE\n{frames}\n'

    dump = thread("0x10", "app.Other") + thread("17", "app.Store")
    assert list(map(str, managed_stacks.java_frames(dump, 17))) == ["Store.java:7 in Store.save"]
    assert managed_stacks.java_frames(dump[:-1], 17) is None
