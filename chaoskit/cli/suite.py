"""The commands of a project file: `init` and `suite`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from chaoskit.cli import options
from chaoskit.cli.sweeps import EXIT_STATUS
from chaoskit.core.errors import UsageError, unknown_name

if TYPE_CHECKING:
    from chaoskit.core.request import CheckRequest, RunRequest
    from chaoskit.project.config import Project


@click.command()
def init() -> None:
    """Write a starter chaoskit.toml."""
    from importlib import resources

    from chaoskit.project.project_file import PROJECT_FILE

    try:
        with PROJECT_FILE.open("x") as file:
            file.write(resources.files(__package__).joinpath("starter.toml").read_text())
    except FileExistsError:
        raise UsageError(f"{PROJECT_FILE} is there already, and is left as it is.") from None
    click.echo(f"Wrote {PROJECT_FILE}. Try it with `chaoskit suite`.")


def _request(project: "Project", profile_name: str, name: str, given: dict[str, Any]) -> "CheckRequest | RunRequest":
    from msgspec.structs import asdict

    from chaoskit.core.request import RunRequest
    from chaoskit.sweep.check import DEFAULT_FAULTS, validated_faults
    from chaoskit.sweep.target import load_target, with_source

    profile = asdict(project.profile(profile_name))
    size: Any = profile["size"] or ("nightly" if profile_name == "nightly" else "quick")
    layers = (
        asdict(project.checks.get(name) or project.targets[name]),
        profile | dict.fromkeys(("checks", "targets", "size")),
    )
    fields = {key: value for layer in layers for key, value in layer.items() if value is not None}
    fields |= given | {"name": name, "suite": profile_name}
    if name in project.targets:
        load_target(request := with_source(RunRequest(profile=size, **fields)))
        return request
    fields.setdefault("faults", [*DEFAULT_FAULTS, *["fsync-loss"] * (size == "nightly")])
    validated_faults(check := options.check_request(copies=fields.pop("copy"), **fields))
    return check


@click.command()
@click.argument("profile", default="quick")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Write every report here.")
@options.jobs
@options.shard
def suite(profile: str, out: Path | None, **given: Any) -> int:
    """Run the checks and targets of a profile in chaoskit.toml. A waived failure is shown, and does not fail it."""
    import datetime
    import re

    from chaoskit.cli.conduct import conduct, write_outputs
    from chaoskit.core.result import overall
    from chaoskit.core.timeline import printable
    from chaoskit.project import nights, project_file
    from chaoskit.report import terminal

    project, verdicts = project_file.load(), {}
    if profile not in (known := {"quick", "nightly", *project.profiles}):
        raise unknown_name("profile", profile, sorted(known))
    if not (requests := [_request(project, profile, name, given) for name in project.labels(profile)]):
        raise UsageError(f"no chaoskit.toml here names a check or a target for {profile}. `chaoskit init` writes one.")
    if out:
        out.mkdir(parents=True, exist_ok=True)
    for request in requests:
        report, name, today = conduct(request, project), request.label, datetime.datetime.now(datetime.UTC).date()
        click.echo(f"== {printable(name)}\n{terminal.render(report)}")
        failing = [trial for trial in report.trials if trial.verdict == "violation"]
        for id, note in ((t.id, nights.waiver_note(project, name, t.id, today)) for t in failing):
            click.echo(printable(f"{id}: {note}\n") * bool(note), nl=False)
        others = [trial for trial in report.trials if trial.verdict != "violation"]
        is_waived = failing and not nights.unwaived(report, project, today)
        verdicts[name] = (
            (overall(others, report.reasons) if others or report.reasons else "pass") if is_waived else report.verdict
        )
        stem = re.sub(r"[^\w-]", lambda c: f"%{ord(c[0]):02x}", name) + f"-{request.shard[0]}" * (request.shard[1] > 1)
        endings = {"json": "json", "html": "html", "junit": "xml", "markdown": "md"}
        write_outputs(report, {kind: out and out / f"{stem}.{ending}" for kind, ending in endings.items()})
    click.echo(printable("\n" + "\n".join(f"{verdict.upper():14}{name}" for name, verdict in verdicts.items())))
    return next(EXIT_STATUS[each] for each in ("violation", "inconclusive", "pass") if each in verdicts.values())
