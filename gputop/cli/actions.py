"""The action commands. Each is built from its entry in the registry, as an attribute of this module."""

import functools
import pkgutil
from typing import Any

import click

from gputop.actions.command_line import action_command, action_parameters, given
from gputop.actions.registry import ACTIONS, CAP_FLAGS, ActionSpec, Request
from gputop.cli.options import Options, common_options, reworded
from gputop.cli.output import output_option


def __getattr__(name: str) -> click.Command:
    if name not in ACTIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _command(name)


@functools.cache
def _command(name: str) -> click.Command:
    spec = ACTIONS[name]

    def callback(options: Options, dry_run: str, yes: bool, output: str = "table", **flags: Any) -> int:
        return _run(spec, options, given(flags), dry_run=dry_run, yes=yes, as_json=output == "json")

    parameters = action_parameters(spec, CAP_FLAGS if "eviction" in spec.needs else ())
    command = action_command(spec, [common_options, *parameters, output_option()], callback)
    return reworded(namespace="")(command) if spec.acts_on in ("nodes", "pools") else command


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
