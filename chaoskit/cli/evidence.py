"""The commands that read reports: `report`, `merge`, `signoff`, `evidence` and `judge`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from chaoskit.cli import options
from chaoskit.cli.sweeps import EXIT_STATUS, deliver
from chaoskit.core.errors import Inconclusive, UsageError, unknown_name

if TYPE_CHECKING:
    from chaoskit.core.result import Report

_reports = click.argument("sources", metavar="[REPORT]...", nargs=-1, type=click.Path(path_type=Path))


@click.command()
@_reports
@click.option("--days", type=click.IntRange(1, 3660), default=14, metavar="N", help="The window.  [default: 14]")
@click.option("--log", "logs", multiple=True, metavar="FILE", help="Count incidents in this log too.")
@click.option("--strict", is_flag=True, help="Exit 1 unless every night is clean.")
@options.outputs
def report(sources: tuple[Path, ...], days: int, logs: tuple[str, ...], strict: bool, **outputs: Any) -> int:
    """Compare the recorded runs, or these reports, night after night. The FILE options draw the newest."""
    import datetime

    from chaoskit.cli.conduct import write_outputs
    from chaoskit.project import incidents, merging, nights, project_file, records, stored

    project, today = project_file.load(), datetime.datetime.now(datetime.UTC).date()
    reports = list(map(stored.load, sources))
    if not sources:
        first = f"{today - datetime.timedelta(days - 1):%Y%m%d}"
        for path in (path for path in records.finished() if path.name >= first):
            try:
                reports.append(stored.load(path))
            except UsageError as error:
                click.echo(f"warning: {error}", err=True)
    runs = merging.merge(reports)
    if any(outputs.values()):
        write_outputs(_intact(runs[-1] if runs else stored.load(records.last())), outputs)
    runs += [] if sources else [run for run, _ in records.interrupted() if (today - run.started.date()).days < days]
    tally = incidents.count(project.logs, [*project.logs.files, *logs])
    text, is_clean = nights.Window(sorted(runs, key=lambda run: run.started), tally, project, today, days).render()
    click.echo(text)
    return int(strict and not is_clean)


def _intact(run: "Report") -> "Report":
    if not run.seal:
        raise UsageError("the report has been edited since chaoskit wrote it, so no new one is made from it.")
    return run


@click.command()
@click.argument("sources", metavar="REPORT...", nargs=-1, required=True, type=click.Path(path_type=Path))
@options.outputs
def merge(sources: tuple[Path, ...], **outputs: Any) -> int:
    """Make one report of a run's shards, and record it here. A missing shard makes it inconclusive."""
    from chaoskit.project import merging, project_file, records, stored

    if len(runs := merging.merge(map(stored.load, sources))) > 1:
        raise UsageError(
            "these are not the shards of one run: their options, commits or builds differ, or one repeats."
        )
    records.save(_intact(runs[0]), project_file.load().keep_runs)
    return deliver(runs[0], outputs)


@click.command()
@_reports
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), default="signoff", help="Write OUT.md and OUT.json."
)
@click.option("--verify", is_flag=True, help="Check that a sign-off and its reports have not been edited.")
def signoff(sources: tuple[Path, ...], out: Path, verify: bool) -> int:
    """Judge a release by its reports. Without any, by the newest recorded runs."""
    import datetime
    import tempfile

    from chaoskit.project import gates, project_file, records, stored
    from chaoskit.project import signoff as documents
    from chaoskit.project.provenance import provenance

    project = project_file.load()
    stem = str(sources[0] if verify and sources else out).removesuffix(".json").removesuffix(".md")
    document, page = Path(f"{stem}.json"), Path(f"{stem}.md")
    if verify:
        signed, problems = documents.verify(document, project)
        problems += ["it is unchanged, but it refuses the release."] * (not problems and not signed.accepted)
        click.echo(
            "\n".join(f"FAIL  {problem}" for problem in problems) or f"{document} and its reports are unchanged."
        )
        return int(bool(problems))
    if document.resolve() in map(Path.resolve, sources):
        raise UsageError(f"{document} would be written over. Choose another --out, or add --verify.")
    here = provenance(Path(tempfile.gettempdir()), [])
    when = gates.Circumstances(project, here, datetime.datetime.now(datetime.UTC))
    signed = documents.draw_up(sources or records.newest_of(project.labels("nightly")), when, document.parent)
    click.echo(documents.as_text(signed))
    document.write_text(stored.encode(signed))
    page.write_text(documents.as_markdown(signed), encoding="utf-8")
    statuses = {gate.status for gate in signed.gates}
    return EXIT_STATUS["violation" if "FAIL" in statuses else "pass" if signed.accepted else "inconclusive"]


@click.command()
@click.argument("id")
@click.option("--from", "source", type=click.Path(path_type=Path), metavar="REPORT", help="A report from --json.")
def evidence(id: str, source: Path | None) -> None:
    """Print the trace and the logs that a failing trial has kept."""
    from chaoskit.core.evidence import unpack
    from chaoskit.core.timeline import printable
    from chaoskit.project import records, stored

    failed = {trial.id: trial for trial in stored.load(source or records.last()).trials if trial.verdict != "pass"}
    if not failed:
        raise UsageError(f"no trial has failed in {source or 'the last run'}. Name another report with --from.")
    if id not in failed:
        raise unknown_name("failing trial", id, list(failed)[:200])
    twins = (t for t in failed.values() if t.fault == failed[id].fault == "power-loss")  # they share one recording
    for name, kept in next((t.evidence for t in (failed[id], *twins) if t.evidence), {}).items():
        click.echo(f"== {name}{' (cut: this is its end)' * kept.cut}")
        click.echo(printable(unpack(kept).decode(errors="backslashreplace").expandtabs(12).rstrip("\n")))


@click.command()
@click.argument("source", metavar="[REPORT]", required=False, type=click.Path(path_type=Path))
def judge(source: Path | None) -> int:
    """Judge again the history that a stress has saved in a report, or in the last run."""
    from chaoskit.core.evidence import unpack
    from chaoskit.oracle import ledger_file
    from chaoskit.project import records, stored

    kept = [t.evidence["history"] for t in stored.load(source or records.last()).trials if "history" in t.evidence]
    if not kept or kept[0].cut:
        raise Inconclusive("the report holds no whole history. `chaoskit run --scenarios stress` makes one.")
    ledger, found = ledger_file.decode(unpack(kept[0]))
    groups = ledger.compare(found)
    failed = any(groups[name] for name in ("lost", "unexpected", "duplicated"))
    counts = ", ".join(f"{name} {len(keys)}" for name, keys in groups.items())
    click.echo(f"{'VIOLATION' if failed else 'PASS'}: {len(ledger.acknowledged)} acknowledged, {counts}")
    return int(failed)
