"""The `gputop` command. Each subcommand is imported when it is needed."""

import gc
import importlib
import io
import logging
import os
import sys
from typing import NoReturn

import click

from gputop import __version__
from gputop.actions.registry import ACTIONS
from gputop.cli.options import Options, past_options
from gputop.cli.output import warn
from gputop.util.errors import GputopError, missing_module_message
from gputop.util.text import excerpt, suggestion


def _actions(*names: str) -> dict[str, tuple[str, str]]:
    return {name: ("actions", ACTIONS[name].summary) for name in names}


# By heading, each command's module and summary. The summaries are here so that --help imports no command.
COMMAND_GROUPS = {
    "See and explain": {
        "status": ("status", "Print GPU, node and pod status."),
        "why": ("why", "Explain what is wrong with a pod or a node, and who causes it."),
        "doctor": ("doctor", "Check the GPU set-up, and say how to fix it."),
    },
    "Look back": {
        "events": ("events", "List what happened: XIDs, kills, full GPUs, alerts and actions."),
        "incident": ("incident", "Write the evidence about a node around a past time."),
        "report": ("report", "Summarise past GPU use, and what it cost."),
        "record": ("record", "Save the fleet over time in one file, for --replay."),
    },
    "Move and stop pods": _actions("evict", "suspend", "resume", "rebalance", "enforce"),
    "Maintain nodes": _actions("cordon", "uncordon", "drain", "roll"),
    "Plan and change sharing": {
        "advise": ("advise", "Estimate how many sessions fit, and advise on replicas and GPUs."),
        "pools": ("pools", "List the node pools, or write them as a file for apply."),
        **_actions("apply"),
    },
    "Run unattended": {
        "guard": ("guard", "Taint full nodes, cordon faulty ones and more, or only report."),
    },
    "Set up": {
        "install": ("install", "Install or upgrade the exporters, alerts and dashboards."),
        "bundle": ("bundle", "Write the chart, manifests, alerts, dashboards and Dockerfile."),
        "completion": ("completion", "Print the shell completion script."),
    },
}
COMMANDS = {name: entry for group in COMMAND_GROUPS.values() for name, entry in group.items()}

_EXAMPLES = """\b
Examples:
  gputop --demo                     look around a simulated fleet
  gputop                            open the TUI for the current context
  gputop --prometheus monitoring/prometheus-operated:9090
  gputop status -o json             print the status once, for a script
  gputop why vdi/desk-9             explain why a pod is Pending or slow
  gputop --demo --at 03:12          see the simulated fleet as it was last night
  gputop drain gpu-1 --ignore-daemonsets --dry-run
"""


class _LazyCommands(click.Group):
    """A click group that imports a subcommand's module only when the subcommand is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"gputop.cli.{COMMANDS[cmd_name][0]}"), cmd_name
        )
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in COMMANDS and not (ctx.resilient_parsing or name.startswith("-")):
            ctx.fail(f"No such command {excerpt(name)}.{suggestion(name, COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the commands under their headings, and then the flags that they share."""
        width = max(map(len, COMMANDS))
        for heading, group in COMMAND_GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in group.items()])
        click.Command.format_options(self, ctx, formatter)


@click.group(
    cls=_LazyCommands,
    invoke_without_command=True,
    epilog=_EXAMPLES,
    subcommand_metavar="[COMMAND] [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, message="gputop %(version)s")
@past_options
def gputop(options: Options) -> None:
    """See who uses each slice of each GPU. With no command, open the TUI.

    Unless a feed is given, each node is read from its gputop exporter or its dcgm-exporter, through the API
    server.
    """
    if click.get_current_context().invoked_subcommand is None:
        from gputop.cli.tui import open_tui

        open_tui(options)


def _fail(message: str, code: int) -> NoReturn:
    warn(f"error: {message}")
    sys.exit(code)


def main() -> None:
    # Keep garbage collections short and full ones rare: with a large fleet, a full one delays key presses.
    gc.set_threshold(3000, 2, 500)
    logging.getLogger().addHandler(logging.NullHandler())  # Errors of sources are shown as notices.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For what the locale's encoding cannot hold.
    plugin = os.path.basename(sys.argv[0]).startswith("kubectl-")
    try:
        code = gputop.main(
            prog_name="kubectl gputop" if plugin else "gputop",
            complete_var="_GPUTOP_COMPLETE",
            standalone_mode=False,
        )
    except click.UsageError as error:
        context = error.ctx
        hint = f" See {context.command_path} --help." if context else ""
        # kubectl exits 1 on a usage error, so the action commands, which mirror its own, do too.
        _fail(error.format_message() + hint, 1 if context and context.info_name in ACTIONS else 2)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except GputopError as error:
        _fail(str(error), 1)
    except ModuleNotFoundError as error:
        _fail(missing_module_message(error), 1)
    except MemoryError:
        _fail("gputop ran out of memory. Allow it more, or give it fewer objects to read.", 1)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
    sys.exit(code if isinstance(code, int) else 0)
