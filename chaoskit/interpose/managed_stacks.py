"""Finds the user's frames in Node and in the JVM, whose native stacks show only the runtime. sites.py calls this."""

import json
import os
import re
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from chaoskit.interpose.frames import Frame

_NODE_HOOK = "node_stacks.cjs"
_NODE_FRAME = re.compile(r"^ +at (?:async )?(?:(.*?) \()?(?:file://)?(/[^\n]*?):(\d+):\d+\)?$", re.MULTILINE)
_NODE_DECORATION = re.compile(r"^(Object|(Async)?Function)\.| \[as .*\]$")
_JAVA_THREAD = re.compile(r'^".*" .*\bnid=(\w+) .*\n((?:[ \t].*\n)+)\n', re.MULTILINE)
_JAVA_FRAME = re.compile(r"^\tat ([\w.$]+)\.([\w$<>]+)\((?:[^/()]*/)*([^/:()]+):(\d+)\)", re.MULTILINE)
_JAVA_LIBRARY = ("java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala.")


def node_options(given: str) -> str:
    hook = str(resources.files(__package__) / _NODE_HOOK)
    return f"--require {json.dumps(hook, ensure_ascii=False)} {given}".strip()


def is_node(executable: Path, memory_map: str) -> bool:
    return executable.name in ("node", "nodejs") or "/libnode.so" in memory_map


def is_jvm(memory_map: str) -> bool:
    return "/libjvm.so" in memory_map


def node_frames(stack_file: Path, pid: int, tid: int) -> Iterator[Frame]:
    """A call that blocks is made by the main thread. Of several that a pool makes, none can be told from the others."""
    calls = json.loads(Path(f"{stack_file}.{pid}").read_bytes())
    candidates = [call for call in calls if call["blocks"] == (tid == pid)]
    for function, path, line in _NODE_FRAME.findall(candidates[0]["stack"]) if len(candidates) == 1 else ():
        if os.path.basename(path) != _NODE_HOOK:
            yield Frame(_NODE_DECORATION.sub("", function) or "<anonymous>", path, int(line))


def java_frames(dump: str, tid: int) -> list[Frame] | None:
    """Reads the JVM's dump of all threads. Gives None until that of this thread is whole."""
    for native_id, stack in _JAVA_THREAD.findall(dump):
        if int(native_id, 0) == tid:
            own = (frame for frame in _JAVA_FRAME.findall(stack) if not frame[0].startswith(_JAVA_LIBRARY))
            return [Frame(f"{owner.rpartition('.')[2]}.{method}", file, int(line)) for owner, method, file, line in own]
    return None
