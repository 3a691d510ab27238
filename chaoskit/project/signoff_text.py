"""Puts a sign-off into words, for a terminal and as a Markdown page. It opens by saying what is signed."""

from tabulate import tabulate

from chaoskit.core.timeline import printable
from chaoskit.project.gate import Gate
from chaoskit.project.signoff_record import Signed, Signoff
from chaoskit.report import markdown

TITLE = "# Release sign-off"
_HEADERS = ["status", "gate", "measured", "min. sample", "threshold", "question"]
_MAX_NARROW_COLUMN = 36


def as_text(signoff: Signoff) -> str:
    assert signoff.signed
    blocks = ["\n".join([_decision(signoff), *(f"  {line}" for line in _opening(signoff, signoff.signed))])]
    for heading, gates in _by_label(signoff).items():
        rows = [[gate.status, gate.name, _measured(gate), gate.question] for gate in gates]
        widths = [None, None, None, _MAX_NARROW_COLUMN]
        blocks.append(f"{heading}\n{tabulate(rows, ['status', 'gate', 'measured', 'question'], maxcolwidths=widths)}")
    sections = {heading: lines for heading, lines in _sections(signoff).items() if heading != "SHA-256 digests"}
    # The text is longer than a screen, so it ends with what the reader must do, and with the decision once more.
    sections["Refusals"] = sections.pop("Refusals")
    blocks += ["\n- ".join([f"{heading}:", *lines]) for heading, lines in sections.items() if lines]
    return printable("\n\n".join([*blocks, _decision(signoff)]))


def as_markdown(signoff: Signoff) -> str:
    """Gives the page for people.

    `verify` renders the page again and compares it with the file. So for a document that an earlier chaoskit wrote,
    this must go on giving the same text, byte for byte.
    """
    blocks = [TITLE, f"**{markdown.text(_decision(signoff))}**, {signoff.made:%Y-%m-%d %H:%M} UTC"]
    sections = _sections(signoff)
    if signoff.signed:
        blocks.append(_list_of(_opening(signoff, signoff.signed)))
        if refusals := sections.pop("Refusals"):
            blocks += ["## Refusals", _list_of(refusals)]
    for heading, gates in _by_label(signoff).items():
        rows = [[g.status, g.name, _measured(g), g.minimum_sample, g.threshold, g.question] for g in gates]
        blocks += [f"## {markdown.text(heading)}", markdown.table(rows, _HEADERS)]
    for heading, lines in sections.items():
        if lines:
            blocks += [f"## {heading}", _list_of(lines)]
    return "\n\n".join(blocks) + "\n"


def _list_of(lines: list[str]) -> str:
    return "\n".join(f"- {markdown.text(line)}" for line in lines)


def _opening(signoff: Signoff, signed: Signed) -> list[str]:
    lines = [f"commit: {signed.commit or 'none'}"]
    if signed.directory:
        lines.append(f"directory: {signed.directory}")
    lines += [f"files of {label}: {summary}" for label, summary in signed.files.items()]
    lines.append(f"date: {signoff.made:%Y-%m-%d %H:%M} UTC")
    lines.append(f"chaoskit: {signed.chaoskit}")
    return [*lines, f"exceptions: {signed.exceptions or 'none'}"]


def _sections(signoff: Signoff) -> dict[str, list[str]]:
    return {
        "Refusals": list(map(_refusal, _refusing_gates(signoff))),
        "Waived": signoff.waived,
        **(signoff.signed.sections if signoff.signed else {}),
        "SHA-256 digests": _digests(signoff),
        "Not claimed": signoff.not_claimed,
    }


def _by_label(signoff: Signoff) -> dict[str, list[Gate]]:
    tables: dict[str, list[Gate]] = {}
    for gate in signoff.gates:
        tables.setdefault(gate.label or "the reports", []).append(gate)
    return tables


def _measured(gate: Gate) -> str:
    return f"{gate.numerator}/{gate.denominator}"


def _refusing_gates(signoff: Signoff) -> list[Gate]:
    return [gate for gate in signoff.gates if gate.status != "PASS"]


def _refusal(gate: Gate) -> str:
    line = f"{gate.status}  {gate.name}"
    if gate.label:
        line += f" of {gate.label}"
    if gate.why:
        line += f": {gate.why}"
    return f"{line.rstrip('.')}. {gate.remedy}" if gate.remedy else line


def _decision(signoff: Signoff) -> str:
    if signoff.accepted:
        return "SIGNED OFF: every gate passes"
    distinct_names = dict.fromkeys(gate.name for gate in _refusing_gates(signoff))
    return f"REFUSED by {', '.join(distinct_names)}"


def _digests(signoff: Signoff) -> list[str]:
    lines = [f"{name}: {seal or 'edited'}" for name, seal in signoff.reports.items()]
    return [*lines, f"gate definitions: {signoff.definitions}", f"this document: {signoff.seal}"]
