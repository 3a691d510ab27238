"""`chaoskit signoff`. It reads finished reports, and project/signoff.py checks them against the release's gates."""

from pathlib import Path

import click

from chaoskit.cli import exit_status
from chaoskit.cli.project_top import enter_project, enter_project_for_its_runs
from chaoskit.core.errors import UsageError


@click.command("signoff")
@click.argument("sources", metavar="[REPORT]...", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), default="signoff", help="Write OUT.md and OUT.json."
)
@click.option("--verify", is_flag=True, help="Check that a sign-off and its reports have not been edited.")
def command(sources: tuple[Path, ...], out: Path, verify: bool) -> int:
    """Judge a release by its reports. Without any, by the newest recorded runs."""
    if not sources and not (verify and _json_path(out).exists()):
        as_typed = enter_project() if verify or not _has_a_target_run() else enter_project_for_its_runs()
        if click.get_current_context().get_parameter_source("out") is click.core.ParameterSource.COMMANDLINE:
            out = as_typed(out)
    if verify:
        return _verify(_json_path(sources[0] if sources else out))
    return _draw_up(sources, _json_path(out))


def _has_a_target_run() -> bool:
    """Such a run can be signed off without a chaoskit.toml. A `check` that was typed in a subdirectory can't."""
    from chaoskit.core.request import RunRequest
    from chaoskit.project import records, stored

    return any(isinstance(stored.load(path).request, RunRequest) for path in records.finished()[-1:])


def _json_path(typed: Path) -> Path:
    """A sign-off may be named by either of its files, or without a suffix."""
    return Path(str(typed).removesuffix(".json").removesuffix(".md") + ".json")


def _verify(document: Path) -> int:
    from chaoskit.project import baseline, project_file, signoff

    signed, problems = signoff.verify(document, project_file.load(), baseline.load())
    if not problems and not signed.accepted:
        problems = ["it is unchanged, but it refuses the release."]
    if problems:
        click.echo("\n".join(f"FAIL  {problem}" for problem in problems))
        return exit_status.VIOLATION
    click.echo(f"{document} and its reports are unchanged.")
    if signed.signed and signed.signed.commit:
        click.echo(f"It is of commit {signed.signed.commit}.")
    return exit_status.PASS


def _draw_up(sources: tuple[Path, ...], document: Path) -> int:
    from chaoskit.cli import screen
    from chaoskit.project import project_file, records, signoff, signoff_text, stored

    project = project_file.load()
    if document.resolve() in map(Path.resolve, sources):
        raise UsageError(f"{document} would be written over. Choose another --out, or add --verify.")
    signoff.require_room_for(document)
    circumstances = signoff.circumstances_here(project, [document, document.with_suffix(".md")])
    signed = signoff.draw_up(sources or records.newest_of(project.labels("nightly")), circumstances, document.parent)
    screen.show(signoff_text.as_text(signed))
    document.write_text(stored.encode(signed))
    document.with_suffix(".md").write_text(signoff_text.as_markdown(signed), encoding="utf-8")
    if signed.accepted:
        return exit_status.PASS
    return exit_status.VIOLATION if any(gate.status == "FAIL" for gate in signed.gates) else exit_status.INCONCLUSIVE
