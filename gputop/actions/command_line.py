"""The command line of an action, in the forms that kubectl takes. The CLI and the TUI both parse it."""

import functools
import shlex
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import click

from gputop.actions.option_flags import OPTION_PARSERS, flag_name
from gputop.actions.registry import ACTIONS, ActionSpec, Flag, Request
from gputop.util.errors import InputError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_BOOLEAN_VALUES = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_ARGUMENTS: dict[str, list[Decorator]] = {
    "nodes": [click.argument("nodes", nargs=-1, metavar="[NODE]...")],
    "pods": [click.argument("pods", nargs=-1, metavar="[NAMESPACE/]POD...")],
    "workloads": [click.argument("workloads", nargs=-1, metavar="[[NAMESPACE/]KIND/NAME]...")],
    "fleet": [],
    "pools": [],
}


class ActionCommand(click.Command):
    """A click command that parses flags as kubectl does.

    It accepts `--force=false` and a bare `--dry-run`, and never takes the next word as their value.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {
            name: param for param in self.params if isinstance(param, click.Option) for name in param.opts
        }
        words: list[str] = []
        for word in args:
            name, equals, value = word.partition("=")
            is_value = bool(words) and words[-1] in options and not options[words[-1]].is_flag
            if is_value or name not in options:
                words.append(word)
            elif word == "--dry-run":
                words.append("--dry-run=client")
            elif equals and options[name].is_flag and value.lower() in _BOOLEAN_VALUES:
                words = [earlier for earlier in words if earlier != name]
                if _BOOLEAN_VALUES[value.lower()]:
                    words.append(name)
            else:
                words.append(word)
        return super().parse_args(ctx, words)


def flag_option(field: str, help: str, *short: str) -> Decorator:
    """Return a boolean option for a field of an action's options."""
    return click.option(*short, flag_name(field), is_flag=True, help=help)


def value_option(field: str, metavar: str, help: str, *short: str) -> Decorator:
    """Return an option that takes a value. If omitted it is None, so the action's own default applies."""

    def read(_: click.Context, __: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else OPTION_PARSERS[field](text)
        except InputError as error:
            raise click.BadParameter(str(error)) from None

    return click.option(*short, flag_name(field), metavar=metavar, callback=read, help=help)


def confirmation_options(
    command: Callable[..., Any], *, on_server: str = "the API server tries each write too"
) -> Callable[..., Any]:
    """Add `--yes` and `--dry-run` to a command. `on_server` says what `--dry-run=server` does."""
    command = click.option(
        "-y", "--yes", is_flag=True, help="Do not ask for confirmation, even if there are warnings."
    )(command)
    return click.option(
        "--dry-run",
        type=click.Choice(["none", "client", "server"]),
        default="none",
        metavar="[=client|server]",
        help=f"Show the plan and change nothing. With =server, {on_server}.",
    )(command)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags whose value is not None."""
    return {name: value for name, value in flags.items() if value is not None}


def _option(flag: Flag) -> Decorator:
    if flag.choices:
        return click.option(flag_name(flag.field), type=click.Choice(flag.choices), help=flag.help)
    if flag.metavar:
        return value_option(flag.field, flag.metavar, flag.help, *filter(None, [flag.short]))
    return flag_option(flag.field, flag.help, *filter(None, [flag.short]))


def action_parameters(spec: ActionSpec, more_flags: Sequence[Flag] = ()) -> list[Decorator]:
    """Return the arguments and the flags of an action's command, with `--yes` and `--dry-run`."""
    return [*_ARGUMENTS[spec.acts_on], *map(_option, (*spec.flags, *more_flags)), confirmation_options]


def action_command(
    spec: ActionSpec, decorators: Sequence[Decorator], callback: Callable[..., Any]
) -> click.Command:
    """Return the command of an action, with its parameters in the order of `decorators`."""
    decorated = functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), callback)
    return click.command(spec.name, cls=ActionCommand, help=spec.help)(decorated)


class ProposedAction(NamedTuple):
    """An action that advice or an alert proposes as a command."""

    spec: ActionSpec
    request: Request


def parse_action(command: str) -> ProposedAction | None:
    """Read `gputop ACTION …`. Return None for any other command, or one with a flag for another cluster.

    `--yes` and `--dry-run` are dropped, since the TUI always shows a preview and asks.
    """
    try:
        tool, name, *words = shlex.split(command, comments=True)
    except ValueError:
        return None
    if tool != "gputop" or (spec := ACTIONS.get(name)) is None:
        return None
    parameters = [click.option("-n", "--namespace", default=""), *action_parameters(spec)]
    try:
        context = action_command(spec, parameters, lambda: None).make_context(
            name, words, help_option_names=[]
        )
    except click.UsageError:
        return None
    flags = {
        field: value for field, value in given(context.params).items() if field not in ("yes", "dry_run")
    }
    return ProposedAction(spec, Request(flags.pop(spec.acts_on, ()), flags.pop("namespace"), flags))
