"""The `gputop record` command."""

import asyncio
import contextlib
import os
import shlex
import sys
from collections.abc import Coroutine, Iterator
from typing import Any

import click

from gputop.cli.advice_output import print_notices
from gputop.cli.connect import build_monitor
from gputop.cli.options import Options, common_options, reworded
from gputop.cli.output import warn
from gputop.cli.past import require_past, time_in
from gputop.cli.period_options import period_start, until_option
from gputop.cli.signals import cancel_on_stop_signals, outlast_the_terminal
from gputop.feeds.monitor import Monitor
from gputop.history.recording.recorder import LiveRecorder, copy_period
from gputop.history.recording.writer import RecordingWriter, Retention
from gputop.util.errors import GputopError, InputError
from gputop.util.times import local_time
from gputop.util.units import MIB, format_duration, parse_duration, parse_quantity


@reworded(namespace="")
@click.command()
@common_options
@click.option("--for", "length", metavar="DURATION", help="Stop after this long. Default: when interrupted.")
@click.option(
    "--since", metavar="DURATION|TIME", help="The length or the start of a period to copy from Prometheus."
)
@until_option
@click.option(
    "--max-age", metavar="DURATION", help="Delete the moments that are older than this, such as 24h."
)
@click.option(
    "--max-size", metavar="SIZE", help="Delete the oldest moments to stay within this, such as 500Mi."
)
@click.argument("file", type=click.Path(readable=False))
def record(
    options: Options,
    file: str,
    length: str | None,
    since: str | None,
    until: str | None,
    max_age: str | None,
    max_size: str | None,
) -> None:
    """Save the fleet over time in FILE, which --replay opens with no cluster and no Prometheus.

    FILE must not exist. It has the names of nodes, pods and users, but no environment values, command lines
    or logs.

    \b
    Examples:
      gputop record night.gputop --for 8h
      gputop record last-day.gputop --max-age 24h --max-size 1Gi
      gputop record ticket.gputop --since 03:00 --until 03:30 --prometheus monitoring/prometheus-operated:9090
    """
    if since is None and until is not None:
        raise InputError("--until ends a period that is copied. Give its start with --since.")
    if since is not None and length is not None:
        raise InputError("--for records the present, and --since copies the past. Give one of them.")
    if options.namespace:
        raise InputError("A recording holds every namespace. Leave out -n, and give it with --replay.")
    retention = Retention(_seconds("--max-age", max_age), None if max_size is None else _size(max_size))
    seconds = _seconds("--for", length)
    with outlast_the_terminal():
        asyncio.run(_record(build_monitor(options), file, retention, seconds, since, until))


def _seconds(flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    if (seconds := parse_duration(text)) < 1:
        raise InputError(f"{flag} takes a second or more, such as 90s or 8h.")
    return seconds


def _size(text: str) -> int:
    if (size := parse_quantity(text.replace(" ", "").removesuffix("B"))) < MIB:
        raise InputError("--max-size takes 1Mi or more, with a unit, such as 500Mi or 2G.")
    return size


async def _record(
    monitor: Monitor,
    file: str,
    retention: Retention,
    seconds: float | None,
    since: str | None,
    until: str | None,
) -> None:
    async with contextlib.aclosing(monitor):
        if since is None:
            with _new_recording(file, retention) as writer:
                await _until_stopped(_record_present(monitor, writer, file, seconds))
            return
        past = require_past(monitor)
        end = await time_in(past, until)
        start = period_start(since, end)
        with _new_recording(file, retention) as writer:
            warn(f"Copying {local_time(start)} to {local_time(end)} ({format_duration(end - start)}).")
            await _until_stopped(copy_period(past, writer, start, end, _show_progress))
            if writer.last_at is None:
                raise GputopError(f"{past.where} has no data from {local_time(start)} to {local_time(end)}.")


async def _record_present(
    monitor: Monitor, writer: RecordingWriter, file: str, seconds: float | None
) -> None:
    print_notices(await monitor.start().settled())
    monitor.start_pollers()
    how_long = f"for {format_duration(seconds)}" if seconds else "until Ctrl-C"
    warn(f"Recording {monitor.place} to {file} {how_long}.")
    recorder = LiveRecorder(monitor, writer)
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(recorder.run(), seconds)
    except asyncio.CancelledError:
        recorder.add_frame()
        raise
    recorder.add_frame()


async def _until_stopped(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    with cancel_on_stop_signals(task), contextlib.suppress(asyncio.CancelledError):
        await task


def _show_progress(share: float) -> None:
    if sys.stderr.isatty():
        click.echo(f"\rCopying: {share:.0%}", nl=share >= 1, err=True)


@contextlib.contextmanager
def _new_recording(file: str, retention: Retention) -> Iterator[RecordingWriter]:
    """Create the file, and at the end say what it holds, also after an error. An empty one is removed."""
    writer = RecordingWriter(file, retention)
    try:
        yield writer
    finally:
        writer.close()
        if writer.last_at is None:
            os.unlink(os.path.expanduser(file))
        else:
            warn(f"{file} holds the fleet up to {local_time(writer.last_at)}. To open it:")
            warn(f"  gputop --replay {shlex.quote(file)}")
