"""The entry point: it gathers the commands, and turns every way of ending into one message and one exit status."""

import atexit
import errno
import gc
import io
import signal
import sys
from importlib import import_module

import click

from chaoskit.cli import exit_status, screen, topics
from chaoskit.core.errors import Inconclusive, ToolError, UsageError, limit_hit_by

_EPILOG = """Exit status: 0 pass, 1 violation, 2 usage, 3 inconclusive, 4 chaoskit's own error, 130 interrupted.

\b
For completion in bash (or zsh, or fish):
  eval "$(_CHAOSKIT_COMPLETE=bash_source chaoskit)"
"""
# A trace is a great many objects that live long and form no cycles. Python would look through them after every 700.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


@click.group(
    commands={
        name: import_module(f"{__package__}.{name}").command for names in topics.COMMANDS.values() for name in names
    },
    cls=topics.Commands,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="chaoskit")
def chaoskit() -> None:
    """Does a program come back old-or-new, with every acknowledged write, after a fault at any file operation?

    \b
    Start with:
      chaoskit check --copy FILE -- COMMAND...
    """


def main() -> int:
    _treat_signals_as_interruptions()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it came to us ignored, no child's exit status would arrive.
    # Python's last collection at exit frees nothing that matters, and would take a tenth of a small check's time.
    atexit.register(gc.freeze)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(chaoskit.main(prog_name="chaoskit", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return exit_status.USAGE
    except (click.Abort, KeyboardInterrupt):
        return _fail(exit_status.INTERRUPTED, "interrupted.")
    except UsageError as error:
        return _fail(exit_status.USAGE, str(error))
    except Inconclusive as reason:
        return _fail(exit_status.INCONCLUSIVE, f"inconclusive: {reason}")
    except ToolError as error:
        return _fail(exit_status.OWN_ERROR, str(error))
    except OSError as error:
        is_a_ulimit = error.errno in (errno.EFBIG, errno.EMFILE)
        return _fail(exit_status.OWN_ERROR, limit_hit_by(error.errno) if is_a_ulimit else str(error))
    except Exception:
        # Python's own status for an uncaught exception is 1, which would read as a violation.
        sys.excepthook(*sys.exc_info())
        return _fail(exit_status.OWN_ERROR, "this is a bug in chaoskit, and says nothing about your program.")


def _treat_signals_as_interruptions() -> None:
    """Makes SIGINT, SIGTERM and SIGHUP raise KeyboardInterrupt, so that chaoskit cleans up before it exits.

    SIGINT is set too, because a shell starts a background job with it ignored. SIGHUP stays ignored under nohup.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)


def _fail(status: int, message: str) -> int:
    click.echo(screen.fitted(f"chaoskit: {message}"), err=True)
    return status
