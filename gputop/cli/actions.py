"""The action commands. Each is built from its entry in the registry, as an attribute of this module."""

import functools
import pkgutil
from typing import Any

import click

from gputop.actions.option_flags import flag_name
from gputop.actions.registry import ACTIONS, CAP_FLAGS, ActionSpec, Flag, Request
from gputop.cli.action_command import (
    ActionCommand,
    Decorator,
    confirmation_options,
    flag_option,
    given,
    value_option,
)
from gputop.cli.options import Options, common_options
from gputop.cli.output import output_option

_ARGUMENTS: dict[str, list[Decorator]] = {
    "nodes": [click.argument("nodes", nargs=-1)],
    "pods": [click.argument("pods", nargs=-1, metavar="[NAMESPACE/]POD...")],
    "fleet": [],
}


def __getattr__(name: str) -> click.Command:
    if name not in ACTIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _command(name)


def _option(flag: Flag) -> Decorator:
    if flag.choices:
        return click.option(flag_name(flag.field), type=click.Choice(flag.choices), help=flag.help)
    if flag.metavar:
        return value_option(flag.field, flag.metavar, flag.help, *filter(None, [flag.short]))
    return flag_option(flag.field, flag.help)


@functools.cache
def _command(name: str) -> click.Command:
    spec = ACTIONS[name]

    def callback(options: Options, dry_run: str, yes: bool, output: str = "table", **flags: Any) -> int:
        return _run(spec, options, given(flags), dry_run=dry_run, yes=yes, as_json=output == "json")

    decorators = [
        common_options,
        *_ARGUMENTS[spec.acts_on],
        *map(_option, (*spec.flags, *(CAP_FLAGS if "eviction" in spec.needs else ()))),
        confirmation_options,
        output_option(),
    ]
    decorated = functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), callback)
    return click.command(name, cls=ActionCommand, help=spec.help)(decorated)


def _run(spec: ActionSpec, options: Options, flags: dict[str, Any], **how: Any) -> int:
    from gputop.cli.run_action import run_action
    from gputop.plan.caps import Caps

    if options.namespace and spec.namespace_error:
        raise click.UsageError(spec.namespace_error)
    caps = Caps(**{flag.field: flags.pop(flag.field, None) for flag in CAP_FLAGS})
    request = Request(flags.pop(spec.acts_on, ()), options.namespace or "", flags)
    return run_action(
        options, functools.partial(pkgutil.resolve_name(spec.builder), caps=caps), request, **how
    )
