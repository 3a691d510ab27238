"""A system that carries out a routine's steps on a Tree. It starts no process, so hundreds of programs take seconds."""

import errno
import os
from contextlib import suppress
from dataclasses import replace

from chaoskit.core.op import ROOT_NODE, Flag, Kind, Op
from chaoskit.core.rule import locate
from chaoskit.core.run import Completed, Observation, Run
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.system.in_memory import InMemorySystem
from chaoskit.workload.acks import AckReader

ERRORS = {"kill": errno.ECANCELED, "enospc": errno.ENOSPC, "fsync-loss": errno.EIO}


class Killed(Exception):
    pass


class Process:
    def __init__(self, initial, flaw="", rules=()):
        self.tree, self.flaw, self.ops, self.unfired = initial.copy(), flaw, [], list(rules)
        self.opened = {".": ROOT_NODE}

    def run(self, steps):
        with suppress(Killed):
            status = 0
            try:
                for step in steps:
                    self.take(*step)
            except OSError:
                status = 1
            self.ops.append(Op(Kind.EXIT, length=status))

    def take(self, action, name, value=None):
        node = self.opened.get(name) or self.tree.node_at(name)
        path = next((path for path, each in self.tree.walk() if each == node), name)
        match action:
            case "create" | "mkdir":
                node = self.opened[name] = max(self.tree.bodies) + 1
                self.call(Op(Kind[action.upper()], name, node, self.parent_of(name), mode=value or 0o600))
            case "write":
                self.write(path, node, value)
            case "fsync":
                self.sync(Op(Kind.FSYNC, path, node))
            case "truncate" | "chmod":
                self.call(Op(Kind[action.upper()], path, node, mode=value))
            case "unlink":
                self.call(Op(Kind.UNLINK, name, node, self.parent_of(name)))
            case "rename":
                parents = self.parent_of(value), name, self.parent_of(name)
                self.call(Op(Kind.RENAME, value, node, *parents, self.tree.node_at(value)))
            case "print":
                self.ops.append(Op(Kind.PRINT, buffer=f"{name}\n".encode(), data_bytes=len(name) + 1))

    def parent_of(self, name):
        return self.tree.node_at(os.path.dirname(name)) if "/" in name else ROOT_NODE

    def write(self, path, node, data):
        with suppress(OSError if self.flaw == "ignores-errors" else ()):
            while data:
                size, length = self.tree.content(node).size, len(data)
                op = Op(Kind.WRITE, path, node, offset=size, length=length, buffer=data, data_bytes=length)
                written = self.call(replace(op, flags=Flag.NEEDS_SPACE)).length
                data = b"" if self.flaw == "ignores-short-writes" else data[written:]

    def sync(self, op):
        try:
            self.call(op)
        except OSError:
            if self.flaw != "retries-fsync" or isinstance(self.tree.bodies[op.node], dict):
                raise
            self.call(replace(op))

    def call(self, op):
        rule = next((each for each in self.unfired if locate(each.steps, [*self.ops, op]) == len(self.ops)), None)
        fault = str(rule.fault) if rule else ""
        if rule:
            self.unfired.remove(rule)
            op = replace(op, flags=op.flags | Flag.FAULTED, error=ERRORS.get(fault, 0))
        if fault == "short-write":
            op = replace(op, flags=op.flags | Flag.CUT, length=op.length // 2, data_bytes=op.length // 2)
        self.ops.append(op)
        if op.changes:
            self.tree.apply(op)
        if fault.startswith("kill"):
            raise Killed
        if op.error:
            raise OSError(op.error)
        return op


class Interpreter(InMemorySystem):
    def __init__(self, request, program):
        super().__init__(request, None, {})
        self.program = program
        files = {"other/keep": b"kept", **program.files}
        steps = [("mkdir", name, 0o755) for name in dict.fromkeys(map(os.path.dirname, files)) if name]
        steps += [step for name, data in files.items() for step in [("create", name), ("write", name, data)]]
        setup = Process(Tree())
        setup.run(steps)
        self.initial = self.left = setup.tree

    def run(self, schedule, **_):
        process = Process(self.initial, self.program.flaw, schedule.armed_rules)
        process.run(self.program.steps)
        trace, self.left = Trace(self.initial, process.ops), process.tree
        return Run(trace, AckReader(self.request.ack).history(trace), tuple(process.unfired))

    def recover(self, state, *, watch=False):
        if not self.program.observe:
            return Observation(files=state.tree)
        try:
            return Observation(checker=Completed(0, repr(self.program.observe(state.tree)).encode(), b"", 0))
        except (AssertionError, KeyError, UnicodeDecodeError):
            return Observation(checker=Completed(1, b"", b"", 0))

    def current_files(self):
        return self.left

    def call_site(self, point, schedule):
        return ""
