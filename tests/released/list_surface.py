"""Prints the public interface of the installed chaoskit, one fact on each line.

    /path/to/venv-with-0.1.0/bin/python tests/released/list_surface.py > tests/released/surface.txt

surface.txt is this listing for chaoskit 0.1.0, and test_surface.py requires each of its lines of the present version.
So the facts are cut in such a way that a compatible addition only adds lines, and any other change alters one.
"""

import ast
import contextlib
import inspect
import io
import os
import re
import subprocess
import sys
import textwrap
from importlib import metadata

import chaoskit
import chaoskit.refstore
from chaoskit.refstore.client import Client

PRIVATE_CONSTRUCTORS = {"chaoskit.Armed", "chaoskit.Case", "chaoskit.FakeDisk", "chaoskit.Program"}
PUBLIC_SPECIAL_METHODS = {"__enter__", "__exit__"}
PLAIN_TYPES = (type(None), bool, int, float, str, tuple, list, dict)


def signature_lines(name, function):
    """A caller relies on each parameter's name, kind, position and default, and on no further one being required."""
    required = []
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, parameter in enumerate(parameters, 1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name}(): {parameter.kind.description} parameters"
            continue
        facts = [parameter.kind.description]
        if parameter.kind != parameter.KEYWORD_ONLY:
            facts.append(f"position {position}")
        if parameter.default is parameter.empty:
            required.append(parameter.name)
        else:
            facts.append(f"default {parameter.default!r}")
        yield f"{name}({parameter.name}): {', '.join(facts)}"
    yield f"{name}(): requires {', '.join(required) or 'nothing'}"


def instance_attributes(cls):
    """The names that the class annotates or assigns to `self`. Only an instance would show them to dir()."""
    names = set()
    for base in cls.__mro__:
        if not base.__module__.startswith("chaoskit"):
            continue
        names.update(inspect.get_annotations(base))
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
            if (
                isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value) == "self"
            ):
                names.add(node.attr)
    return names


def member_lines(class_name, cls):
    """A property counts as an attribute, since a caller cannot tell the two apart."""
    for member in sorted({*dir(cls), *instance_attributes(cls)} - set(dir(Exception))):
        name = f"{class_name}.{member}"
        value = getattr(cls, member, NotImplemented)
        if member in PUBLIC_SPECIAL_METHODS:
            yield f"{name}: method"
        elif member.startswith("_"):
            continue
        elif inspect.isroutine(value):
            yield f"{name}: method"
            yield from signature_lines(name, value)
        else:
            yield f"{name}: attribute"
            if isinstance(value, PLAIN_TYPES):
                yield f"{name}: value {value!r}"


def python_lines():
    public = {"chaoskit.refstore.client.Client": Client}
    for module in (chaoskit, chaoskit.refstore):
        public |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    for name, value in sorted(public.items()):
        if not inspect.isclass(value):
            yield f"{name}: function"
            yield from signature_lines(name, value)
            continue
        yield f"{name}: class"
        for base in value.__mro__[1:]:
            if base in public.values() or (base.__module__ == "builtins" and base not in (object, BaseException)):
                yield f"{name}: subclass of {base.__name__}"
        # An exception without a constructor of its own has no signature.
        if name not in PRIVATE_CONSTRUCTORS and value.__init__ is not Exception.__init__:
            yield from signature_lines(name, value)
        yield from member_lines(name, value)


def added_by_plugin(option, pattern):
    """The matches in the output of `pytest OPTION` that are gone when the plugin is switched off."""
    command = [sys.executable, "-m", "pytest", "-c", os.devnull, "--noconftest", "--ignore-glob=*", option]
    with_plugin = subprocess.check_output(command, text=True)
    without_plugin = subprocess.check_output([*command, "-p", "no:chaoskit"], text=True)
    return [found[1] for found in re.finditer(pattern, with_plugin, re.MULTILINE) if found[0] not in without_plugin]


def plugin_lines():
    for marker in added_by_plugin("--markers", r"^@pytest\.mark\.(\S+): "):
        yield f"pytest marker: {marker}"
    for fixture in added_by_plugin("--fixtures", r"^(\w+) -- "):
        yield f"pytest fixture: {fixture}"


def output_of(*words):
    """Runs the `chaoskit` command in this process, since thirty starts of Python would take seconds."""
    [command] = metadata.entry_points(group="console_scripts", name="chaoskit")
    sys.argv = ["chaoskit", *words]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = command.load()()
    assert status == 0, words
    return output.getvalue()


def option_lines(command, help_text):
    """Reads the left column of click's help, which holds entries such as `-j, --jobs N` and `--model [linux|posix]`."""
    for short, long, value in re.findall(r"^  (?:(-\w), )?(--[\w-]+)(?: (\S+))?", help_text, re.MULTILINE):
        yield f"{command} {long}: {'takes a value' if value else 'flag'}"
        if short:
            yield f"{command} {long}: short form {short}"
        if "|" in value:
            for choice in value.strip("[]").split("|"):
                yield f"{command} {long}: choice {choice}"


def command_lines():
    overview = output_of("--help")
    yield from option_lines("chaoskit", overview)
    for command in re.findall(r"^  (\w+)  +\S", overview, re.MULTILINE):
        yield f"chaoskit {command}: command"
        yield from option_lines(f"chaoskit {command}", output_of(command, "--help"))
    daemon = subprocess.run([sys.executable, "-m", "chaoskit.refstore", "-h"], capture_output=True, text=True)
    yield from option_lines("python -m chaoskit.refstore", daemon.stdout)


def descriptions_by_topic(*options):
    """Reads the output of `chaoskit list` without a topic, where a heading is followed by indented entries."""
    topics = {}
    for line in output_of("list", *options).splitlines():
        if line.startswith(" "):
            name, _, description = line.strip().partition(" ")
            topics[next(reversed(topics))][name] = description.strip()
        else:
            topics[line.removesuffix(":")] = {}
    return topics


def topic_lines(topics, *options):
    """A name is listed only if `chaoskit list TOPIC` prints it and `chaoskit list` describes it."""
    descriptions = descriptions_by_topic(*options)
    for topic in topics:
        for name in output_of("list", topic, *options).splitlines():
            yield f"{' '.join(['chaoskit list', topic, *options])}: {name}: {descriptions[topic][name]}"


def list_lines():
    yield from topic_lines(descriptions_by_topic())
    for target in output_of("list", "targets").splitlines():
        yield from topic_lines(["phases", "mutants"], "--target", target)


if __name__ == "__main__":
    print("\n".join([*python_lines(), *plugin_lines(), *command_lines(), *list_lines()]))
