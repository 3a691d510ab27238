"""Turns the options that core/request.py declares into click options, for the commands that make a request."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import click

from chaoskit.cli import completion, topics
from chaoskit.core.errors import UsageError

if TYPE_CHECKING:
    from chaoskit.core.option import Option
    from chaoskit.project.options import BoundOption, Settings

# With these context settings, click leaves every word after the program's name to the program.
TAKES_A_PROGRAM = {"allow_interspersed_args": False}


class RequestCommand(click.Command):
    """A command that takes the options of a `check` or a `run` request: all of them, or `only` some.

    The command's function gets the options that were typed in one argument, `settings`. The declarations are loaded
    only when the command is used, so that `chaoskit --help` need not import them.
    """

    def __init__(
        self, *arguments: Any, options_of: Literal["check", "run"] = "check", only: Sequence[str] = (), **keywords: Any
    ) -> None:
        super().__init__(*arguments, **keywords)
        self._request_kind = options_of
        self._only = only
        self._fields: list[str] = []

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if not self._fields:
            from chaoskit.core.request import CheckRequest, RunRequest
            from chaoskit.project.options import options_of

            declared = options_of(CheckRequest if self._request_kind == "check" else RunRequest)
            chosen = [declared[name] for name in self._only or declared]
            self._fields = [option.field for option in chosen]
            self.params = [*map(_click_option, chosen), *self.params]
        return super().get_params(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if self._only:
            super().format_options(ctx, formatter)
        else:
            topics.format_options(self.get_params(ctx), ctx, formatter)

    def invoke(self, ctx: click.Context) -> Any:
        values = {field: ctx.params.pop(field) for field in self._fields}
        settings: Settings = {field: value for field, value in values.items() if value is not None}
        ctx.params["settings"] = settings
        return super().invoke(ctx)


def _click_option(option: "BoundOption") -> click.Option:
    declared, syntax = option.declared, option.declared.syntax

    is_one_text = syntax.written_as is str and not syntax.choices

    def parse(ctx: click.Context, parameter: click.Parameter, value: Any) -> Any:
        """Gives None for an option that was not typed, so that the request's own default applies."""
        if ctx.get_parameter_source(option.field) is not click.core.ParameterSource.COMMANDLINE:
            return None
        try:
            return option.parse(_one_of_several(declared, value) if is_one_text else value)
        except UsageError as error:
            raise click.BadParameter(str(error)) from None

    kind: Any = syntax.written_as if syntax.written_as in (bool, int, float) else str
    return click.Option(
        [f"--{declared.name}", *filter(None, [declared.short_flag]), option.field],
        type=click.Choice(syntax.choices) if syntax.choices else kind,
        is_flag=kind is bool,
        multiple=option.is_list or is_one_text,
        callback=parse,
        metavar=declared.metavar or None,
        help=declared.help,
        shell_complete=completion.for_option(declared),
    )


def _one_of_several(declared: "Option", texts: Sequence[str]) -> str:
    """Takes the texts that one option was given. Each script runs in a subshell, so that it starts as the first did."""
    *earlier, last = texts
    if earlier and declared.syntax.is_chained:
        return " && ".join(f"({text}\n)" for text in texts)
    if any(text != last for text in earlier):
        click.echo(f"warning: --{declared.name} is given {len(texts)} times, and only the last counts.", err=True)
    return last
