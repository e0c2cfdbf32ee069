"""What the action commands share: kubectl's flag forms, the preview, the confirmation, and Ctrl-C."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from gputop.actions.option_flags import OPTION_PARSERS, flag_name
from gputop.actions.preview import CANCELLED, FAILED, ActionResult, Preview, Progress
from gputop.cli.options import Options
from gputop.cli.output import say, warn
from gputop.model.severity import Severity
from gputop.util.errors import GputopError, InputError

if TYPE_CHECKING:
    from gputop.actions.base import Action

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_BOOLEAN_VALUES = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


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


def flag_option(field: str, help: str) -> Decorator:
    """Return a boolean option for a field of an action's options."""
    return click.option(flag_name(field), is_flag=True, help=help)


def value_option(field: str, metavar: str, help: str, *short: str) -> Decorator:
    """Return an option that takes a value. If omitted it is None, so the action's own default applies."""

    def read(_: click.Context, __: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else OPTION_PARSERS[field](text)
        except InputError as error:
            raise click.BadParameter(str(error)) from None

    return click.option(*short, flag_name(field), metavar=metavar, callback=read, help=help)


def confirmation_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--yes` and `--dry-run` to a command."""
    command = click.option(
        "-y", "--yes", is_flag=True, help="Do not ask for confirmation, even if there are warnings."
    )(command)
    return click.option(
        "--dry-run",
        type=click.Choice(["none", "client", "server"]),
        default="none",
        metavar="[=client|server]",
        help="Show the plan and change nothing. With =server, the API server tries each write too.",
    )(command)


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags whose value is not None."""
    return {name: value for name, value in flags.items() if value is not None}


def run_action(
    options: Options,
    build: Callable[..., "Action[Any]"],
    *arguments: object,
    dry_run: str,
    yes: bool,
    prepare: Callable[[Any], Awaitable[None]] | None = None,
) -> int:
    """Build the action from a monitor and `arguments`; preview, confirm and run it. Return the exit code."""
    from gputop.cli.connect import build_monitor

    if options.objects and dry_run != "client":
        raise GputopError("--objects is a file, which cannot be changed. Add --dry-run to see the plan.")

    async def run() -> int:
        async with build_monitor(options) as monitor:
            action = build(monitor, *arguments, dry_run=dry_run)
            if prepare is not None:
                await prepare(action)
            preview = await action.plan()
            _print_preview(preview, action)
            if preview.refusals:
                raise GputopError("Refused, and nothing was changed:\n  " + "\n  ".join(preview.refusals))
            if not preview.writes or dry_run == "client":
                return preview.code
            if not (yes or action.is_dry_run or await _confirm(preview, action)):
                warn("Nothing was changed.")
                return FAILED
            result = await _execute(action)
            print_line = warn if result.code else say
            for line in result.lines:
                print_line(line)
            return result.code

    return asyncio.run(run())


def _print_preview(preview: Preview, action: "Action[Any]") -> None:
    dry = {"none": "", "client": " (dry run)", "server": " (server dry run)"}[action.dry_run]
    say(f"{preview.title} in {action.place}{dry}")
    for table in preview.tables:
        if table.rows:
            say()
            say("\n".join(table.aligned_lines()))
    say()
    for warning in preview.warnings:
        warn(f"warning: {warning}")
    say(preview.summary)


async def _confirm(preview: Preview, action: "Action[Any]") -> bool:
    """Ask the user to confirm. A thread reads the answer, so that the watches stay current meanwhile."""
    if sys.stdin is None or not sys.stdin.isatty():
        raise GputopError("Nothing was changed: there is no terminal to ask on. Add --yes, or --dry-run.")
    click.echo(f"Go ahead in {action.place}? [y/N] ", nl=False, err=True)
    loop, answers = asyncio.get_running_loop(), asyncio.Queue[bytes]()

    def read() -> None:
        answer = b""
        with suppress(OSError):
            answer = os.read(sys.stdin.fileno(), 1024)
        with suppress(RuntimeError):  # The loop is closed after Ctrl-C.
            loop.call_soon_threadsafe(answers.put_nowait, answer)

    threading.Thread(target=read, daemon=True).start()
    return (await answers.get()).strip().lower() in (b"y", b"yes")


def _print_step(step: Progress) -> None:
    print_line = warn if step.severity in (Severity.WARNING, Severity.ERROR) else say
    # A closed pipe or terminal must not stop a write halfway.
    with suppress(OSError):
        print_line(step.line or f"{step.subject} {step.text}")


async def _execute(action: "Action[Any]") -> ActionResult:
    """Run the action. A signal cancels it, and further signals wait for its clean-up, except `kill -9`."""
    loop = asyncio.get_running_loop()
    task = asyncio.create_task(action.execute(_print_step))

    def stop() -> None:
        _print_step(Progress("gputop", "is stopping, and cleaning up", Severity.WARNING))
        task.cancel()

    previous_handlers = {
        number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop)) for number in _STOP_SIGNALS
    }
    try:
        return await task
    except asyncio.CancelledError:
        return ActionResult(CANCELLED, ("Cancelled before anything was changed.",))
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
