"""The commands that try many fault points: `run` and `check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from chaoskit.cli import options

if TYPE_CHECKING:
    from chaoskit.core.result import Report

EXIT_STATUS = {"pass": 0, "violation": 1, "inconclusive": 3}


def deliver(report: "Report", outputs: dict[str, Path | None]) -> int:
    from chaoskit.cli.conduct import write_outputs
    from chaoskit.report import terminal

    try:
        write_outputs(report, outputs)
    finally:
        click.echo(terminal.render(report))
    return EXIT_STATUS[report.verdict]


def _is_bare_resume(given: dict[str, Any]) -> bool:
    """Then the options are those of the interrupted run."""
    context, typed = click.get_current_context(), click.core.ParameterSource.COMMANDLINE
    return bool(context.params["resume"]) and not any(
        value and context.get_parameter_source(name) is typed for name, value in given.items() if name != "jobs"
    )


@click.command()
@click.option(
    "--target",
    default="refstore",
    show_default=True,
    metavar="T",
    help="refstore, sqlite, redis, etcd, or your own file.",
)
@click.option("--faults", multiple=True, callback=options.names, metavar="LIST", help="Only these faults.")
@click.option("--phases", multiple=True, callback=options.names, metavar="LIST", help="Only these phases.")
@click.option(
    "--scenarios",
    multiple=True,
    callback=options.names,
    metavar="LIST",
    help="Only these scenarios and load gates; `mutants` tries each mutant.",
)
@click.option("--mutant", metavar="NAME", help="Attack a store with this mistake, to see the cases fail.")
@click.option(
    "--profile",
    type=click.Choice(["quick", "nightly"]),
    default="quick",
    help="nightly tries more crash states, and runs the load gates at full size.",
)
@click.option("--tx", multiple=True, metavar="SPEC", help="Run on this xdist worker, such as ssh=HOST.")
@options.sweep
def run(resume: bool, **given: Any) -> int:
    """Run the bundled cases: each fault at each phase, the recovery scenarios and the load gates."""
    from chaoskit.cli.conduct import conduct
    from chaoskit.core.request import RunRequest
    from chaoskit.project import project_file
    from chaoskit.sweep.target import with_source

    outputs, given["tx"] = options.take_outputs(given), list(given["tx"])
    request = None if _is_bare_resume(given) else with_source(RunRequest(**given))
    return deliver(conduct(request, project_file.load(), RunRequest if resume else None), outputs)


@click.command(context_settings=options.TAKES_A_PROGRAM)
@options.starting_state
@click.option("--verify", metavar="SH", help="Exits 0 if the state in its working directory is acceptable.")
@click.option("--observe", metavar="SH", help="Opens the store in its working directory and prints its content.")
@click.option("--ack", metavar="REGEX", help="A line of stdout that matches is an acknowledgement.")
@click.option("--ready", metavar="SH", help="CMD is a server, and is up once this exits 0. It has {port}.")
@click.option("--client", metavar="SH", help="Drives the server on $CHAOSKIT_PORT, and prints the acknowledgements.")
@click.option("--offline", is_flag=True, help="Do not start the server again for --verify or --observe.")
@click.option(
    "--promise",
    type=click.Choice(["durable", "atomic"]),
    default="durable",
    show_default=True,
    help="With atomic, an acknowledged write may be lost.",
)
@click.option("--per-file", is_flag=True, help="Judge each file alone, when no checker is given.")
@click.option("--allow", multiple=True, callback=options.names, metavar="KIND", help="Accept this kind of finding.")
@click.option(
    "--faults",
    multiple=True,
    callback=options.names,
    metavar="LIST",
    help="[default: kill,enospc,disk-full,eio,power-loss]",
)
@click.option("--real-kills", is_flag=True, help="Send a real SIGKILL at every point, not only to confirm a finding.")
@options.reads
@options.sweep
@options.program
def check(resume: bool, **given: Any) -> int:
    """Try every fault point of your own program.

    CMD runs in a scratch directory, which {dir} and $CHAOSKIT_DIR name. With no checker, the files that it
    changes must be all as before or all as after.

    \b
    Example:
      chaoskit check --copy config.json -- python save.py
    """
    from chaoskit.cli.conduct import conduct
    from chaoskit.core.request import CheckRequest
    from chaoskit.project import project_file
    from chaoskit.sweep.check import DEFAULT_FAULTS

    outputs, request = options.take_outputs(given), None
    if not _is_bare_resume(given):
        if not given["command"]:
            raise click.UsageError("Missing argument '-- CMD...'.")
        given["faults"] = given["faults"] or list(DEFAULT_FAULTS)
        request = options.check_request(**given)
    return deliver(conduct(request, project_file.load(), CheckRequest if resume else None), outputs)
