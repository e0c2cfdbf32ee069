"""The flags that every command takes, before or after its name."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import click

from gputop.util.errors import GputopError, InputError

if TYPE_CHECKING:
    from gputop.model.cluster_ref import ClusterRef


@dataclass(frozen=True)
class Options:
    """The values of the flags that every command takes."""

    kubeconfig: str | None = None
    context: str | None = None
    impersonate: str | None = None
    namespace: str | None = None
    config: str | None = None
    readonly: bool = False
    exporter: tuple[str, ...] = ()
    dcgm: tuple[str, ...] = ()
    prometheus: str | None = None
    prometheus_selector: str | None = None
    prometheus_token_file: str | None = None
    prometheus_ca_file: str | None = None
    prometheus_header: tuple[str, ...] = ()
    local: bool = False
    objects: str | None = None
    demo: bool = False
    at: str | None = None
    replay: str | None = None

    @property
    def is_past(self) -> bool:
        return self.at is not None or self.replay is not None


def cluster_ref_of(options: Options) -> "ClusterRef":
    """Return the cluster flags given on the command line, to repeat in the commands that gputop suggests."""
    from gputop.model.cluster_ref import ClusterRef  # Imported here to keep `--help` quick.

    past_flags = {
        "--replay": options.replay,
        "--prometheus": re.sub(r"(?<=//).*@", "", options.prometheus or ""),  # Without a password.
        "--prometheus-selector": options.prometheus_selector,
        "--prometheus-token-file": options.prometheus_token_file,
        "--prometheus-ca-file": options.prometheus_ca_file,
    }
    return ClusterRef(
        options.kubeconfig,
        options.context,
        options.demo,
        options.impersonate,
        past_flags=tuple((flag, value) for flag, value in past_flags.items() if value),
        at=options.at or "",
    )


def _complete_context(context: click.Context, _: click.Parameter, prefix: str) -> list[str]:
    from gputop.kube.auth.kubeconfig import list_contexts

    try:
        names = list_contexts(
            context.params.get("kubeconfig") or context.find_root().params.get("kubeconfig")
        )
    except GputopError:
        return []
    return [name for name in names if name.startswith(prefix)]


_FILE = click.Path(readable=False)
_FLAGS = (
    click.option(
        "--kubeconfig",
        type=_FILE,
        metavar="FILE",
        help="The kubeconfig to use. Default: $KUBECONFIG, then ~/.kube/config.",
    ),
    click.option(
        "--context", metavar="NAME", shell_complete=_complete_context, help="The kubeconfig context to use."
    ),
    click.option("--as", "impersonate", metavar="USER", help="Impersonate this user."),
    click.option(
        "-n",
        "--namespace",
        metavar="NAME",
        help="Show or move only this namespace's pods. All are still counted.",
    ),
    click.option(
        "--config",
        type=_FILE,
        metavar="FILE",
        help="The settings file. Default: ~/.config/gputop/config.yaml.",
    ),
    click.option("--readonly", is_flag=True, help="Refuse every write."),
    click.option("--exporter", multiple=True, metavar="URL", help="Read a gputop exporter. Repeatable."),
    click.option(
        "--dcgm", multiple=True, type=_FILE, metavar="URL|FILE", help="Read dcgm-exporter. Repeatable."
    ),
    click.option("--prometheus", metavar="URL|NS/SERVICE:PORT", help="Read Prometheus, Thanos or Mimir."),
    click.option(
        "--prometheus-selector",
        metavar="MATCHERS",
        help='Select one cluster in Prometheus, such as cluster="eu".',
    ),
    click.option(
        "--prometheus-token-file",
        type=_FILE,
        metavar="FILE",
        help="A file with the bearer token for Prometheus.",
    ),
    click.option(
        "--prometheus-ca-file",
        type=_FILE,
        metavar="FILE",
        help="The CA certificate to verify Prometheus with.",
    ),
    click.option(
        "--prometheus-header",
        multiple=True,
        metavar="NAME:VALUE",
        help="An extra HTTP header for Prometheus. Repeatable.",
    ),
    click.option("--local", is_flag=True, help="Read this machine's GPUs."),
    click.option(
        "--objects",
        type=_FILE,
        metavar="FILE",
        help="Read kubectl's JSON or YAML output instead of a cluster.",
    ),
    click.option("--demo", is_flag=True, help="Use a simulated fleet."),
)


def _past_flags(*, hidden: bool) -> tuple[Callable[..., Any], ...]:
    return (
        click.option(
            "--at",
            metavar="TIME",
            hidden=hidden,
            help="Show a past time, read-only: 2026-03-01T03:12:00Z, 03:12 or 20m (ago).",
        ),
        click.option(
            "--replay",
            type=_FILE,
            metavar="FILE",
            hidden=hidden,
            help="Read a recording instead of a cluster. Its last moment is now.",
        ),
    )


def reworded(**helps: str) -> Callable[[click.Command], click.Command]:
    """Give shared flags another help text in one command. An empty text hides a flag of no use there."""

    def reword(command: click.Command) -> click.Command:
        for param in command.params:
            if isinstance(param, click.Option) and param.name in helps:
                param.help, param.hidden = helps[param.name], not helps[param.name]
        return command

    return reword


def past_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Like `common_options`, for a command that can also show the past."""
    return common_options(command, shows_past=True)


def common_options(command: Callable[..., Any], *, shows_past: bool = False) -> Callable[..., Any]:
    """Add the shared flags to a command, and pass their values as `options`.

    Flags after the command's name are merged with those before it.
    """

    @functools.wraps(command)
    def with_options(**arguments: Any) -> Any:
        context = click.get_current_context()
        options = context.obj or Options()
        for field in fields(Options):
            # An empty --at, as from an unset variable, must not stand for the present.
            if (value := arguments.pop(field.name)) or (value == "" and field.name in ("at", "replay")):
                earlier = getattr(options, field.name)
                options = replace(
                    options, **{field.name: earlier + value if isinstance(value, tuple) else value}
                )
        context.obj = options
        if options.is_past and not shows_past:
            raise InputError(
                f"{context.info_name} works on the present, and nothing was done. The past is read-only: "
                "--at and --replay go with the TUI, status, why, events and incident. guard takes --replay."
            )
        try:
            return command(options=options, **arguments)
        except GputopError as error:
            error.args = (cluster_ref_of(options).prose(str(error)),)
            raise

    with_options.__dict__["__click_params__"] = []
    for flag in reversed((*_FLAGS, *_past_flags(hidden=not shows_past))):
        flag(with_options)
    # click reverses this list, and a command's own flags belong at the top of its help.
    with_options.__dict__["__click_params__"] += getattr(command, "__click_params__", [])
    return with_options
